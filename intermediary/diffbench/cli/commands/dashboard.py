"""`diffbench dashboard`."""

import errno
import ipaddress
import signal
import socket
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from diffbench.cli import exits
from diffbench.cli.grammar.web import LOOPBACK
from diffbench.cli.output import say
from diffbench.intermediary.launcher import local_bench
from diffbench.sdk import access
from diffbench.sdk.errors import BadInput


def main(arguments: Namespace) -> int:
    with (
        suppress(KeyboardInterrupt),
        listening((LOOPBACK, arguments.port)) as (listener, link),
        local_bench(database=arguments.db, dashboard=listener),
    ):
        announce(link)
        while True:
            signal.pause()
    return exits.CLEAN


def announce(link: str) -> None:
    if link:
        say(f"Dashboard at {link}")


@contextmanager
def listening(place: tuple[str, int] | None) -> Iterator[tuple[socket.socket | None, str]]:
    """The dashboard's socket and link, if it has a place. A busy port should start no service."""
    if place is None:
        yield None, ""
        return
    host, port = place
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        if error.errno == errno.EADDRINUSE:
            cause = "it is in use; choose another, or 0 for any"
        raise BadInput(f"cannot serve the dashboard on {host}, port {port}: {cause}") from None
    with listener:
        bound, port, *_ = listener.getsockname()
        if ipaddress.ip_address(bound).is_unspecified:
            host = "[::1]" if family == socket.AF_INET6 else LOOPBACK
        yield listener, access.dashboard_link(host, port)
