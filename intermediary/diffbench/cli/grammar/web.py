"""The commands that show the dashboard."""

from argparse import ArgumentParser
from pathlib import Path

from diffbench.cli.grammar.common import Command, add_db, add_existing_store, integer

LOOPBACK, _PORT = "127.0.0.1", 8470
_any_port = integer(0, 65535)


def _dashboard(parser: ArgumentParser) -> None:
    about = "on 127.0.0.1; 0 for any that is free (default: %(default)s)"
    parser.add_argument("--port", type=_any_port, default=_PORT, help=about)
    add_db(parser)


def _report(parser: ArgumentParser) -> None:
    about = "a new folder, or one with an earlier report or other files (default: %(default)s)"
    parser.add_argument("--out", type=Path, default=Path("site"), metavar="DIR", help=about)


def place(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    return host or LOOPBACK, _any_port(port)


def add_dashboard(parser: ArgumentParser) -> None:
    about = f"also serve the store's dashboard (default: {LOOPBACK}:{_PORT})"
    usual = LOOPBACK, _PORT
    parser.add_argument(
        "--dashboard", type=place, nargs="?", const=usual, metavar="[HOST:]PORT", help=about
    )


COMMANDS: list[Command] = [
    ("dashboard", "Serve a read-only dashboard of the store.", _dashboard),
    ("report", "Write the dashboard's pages as static files.", _report, add_existing_store),
]
