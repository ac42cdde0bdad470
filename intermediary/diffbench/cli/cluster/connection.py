"""Reaches a scheduler. TLS is set in Dask's own configuration."""

import asyncio
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from distributed import Client, Security
from distributed.comm import connect

from diffbench.cli.cluster.board import Board, Plan
from diffbench.sdk.errors import BadInput, first_line

# Given no host, Dask would look for a scheduler elsewhere, or start one.
_ADDRESS = re.compile(r"(\w+://)?([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}")
_CONNECT_SECONDS = 10


@contextmanager
def connected(address: str, plan: Plan) -> Iterator[Client]:
    if not _ADDRESS.fullmatch(address):
        raise BadInput(f"--scheduler takes tls://HOST:PORT or tcp://HOST:PORT, not {address!r}")
    # Dask logs, with tracebacks, what we go on to explain in a line.
    logging.disable()
    try:
        asyncio.run(_greet(address))
    except TimeoutError:
        raise BadInput(f"no Dask scheduler answers at {address}") from None
    except Exception as error:
        raise BadInput(f"cannot use the Dask scheduler at {address}: {first_line(error)}") from None
    client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    try:
        yield client
    finally:
        # Workers close their benches when they see this, and otherwise once the lease runs out.
        with suppress(Exception):
            Board(client, plan).clear()
        client.close()


async def _greet(address: str) -> None:
    """A Client would wait for ever on a silent port, and hang at exit after any other failure."""
    terms = Security().get_connection_args("client")
    if address.startswith("tls://") and not terms["ssl_context"]:
        raise BadInput("Dask has no certificate; set distributed.comm.tls in its configuration")
    async with asyncio.timeout(_CONNECT_SECONDS):
        await (await connect(address, 2 * _CONNECT_SECONDS, **terms)).close()
