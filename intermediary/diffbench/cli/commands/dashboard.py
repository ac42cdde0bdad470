"""`diffbench dashboard`."""

import errno
import os
import signal
import socket
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from diffbench.cli import exits
from diffbench.cli.output import say
from diffbench.intermediary.launcher import local_bench
from diffbench.sdk.errors import BadInput

if TYPE_CHECKING:
    from diffbench.sdk.client import Client

# Pages have no authentication.
_HOST = "127.0.0.1"


def main(arguments: Namespace) -> int:
    with suppress(KeyboardInterrupt), with_dashboard(arguments.port, database=arguments.db):
        while True:
            signal.pause()
    return exits.CLEAN


@contextmanager
def with_dashboard(
    port: int | None, evals: Sequence[str] = (), tools: Sequence[str] = (), **terms: str
) -> Iterator["Client"]:
    """A `local_bench`, with a dashboard if there is a port. A busy one starts no service."""
    with nullcontext() if port is None else _listen(port) as listener:
        url = listener and f"http://{_HOST}:{listener.getsockname()[1]}/"
        with local_bench(evals, tools, dashboard=listener, **terms) as client:
            if url:
                say(f"Dashboard at {url}")
            yield client


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        is_busy = error.errno == errno.EADDRINUSE
        cause = "it is in use" if is_busy else os.strerror(error.errno or 0)
        raise BadInput(
            f"cannot serve the dashboard on port {port}: {cause}; choose another, or 0 for any"
        ) from None
