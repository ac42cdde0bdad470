"""Flags that several commands share."""

import math
import re
from argparse import ArgumentParser, ArgumentTypeError, _ActionsContainer
from collections.abc import Callable
from pathlib import Path

DEFAULT_TOOLS = ("tvm", "onnxruntime")
# The protocol's integers have 64 bits, and some have 32.
_LARGEST_INTEGER = 2**63 - 1
MOST_JOBS = 256
# How ours and GradBench's two begin. An array with no rounds is a log too.
_LOG_START = re.compile(rb'[\s\[\]]*(\{\s*"(started|elapsed|elapsed_nanoseconds|message)"|$)')

# Its name, its summary, and the functions that add its flags.
Command = tuple[str, str, *tuple[Callable[[ArgumentParser], None], ...]]


def integer(least: int, most: int = _LARGEST_INTEGER) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not least <= (value := int(text)) <= most:
            bound = f"at least {least}" if value < least else f"at most {most}"
            raise ArgumentTypeError(f"must be {bound}, not {text}")
        return value

    return integer


def seconds(text: str) -> float:
    if not 0 < (value := float(text)) < math.inf:
        raise ArgumentTypeError(f"must be a number of seconds above 0, not {text}")
    return value


def dimension(text: str) -> tuple[str, int]:
    name, _, length = text.rpartition("=")
    if not name or not length.isdecimal():
        raise ArgumentTypeError(f"must be NAME=LENGTH, not {text}")
    return name, integer(0)(length)


def log_path(text: str) -> Path:
    """Elsewhere -o names a command's product, so it is easily pointed at a model or a store."""
    path = Path(text)
    if path.is_file():
        with path.open("rb") as file:
            if not _LOG_START.match(file.read(100)):
                raise ArgumentTypeError(f"would replace {text}, which is not a log")
    return path


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def add_db(parser: _ActionsContainer, check: Callable[[str], str] = str) -> None:
    about = (
        "the store: a SQLite file or a postgresql:// URL (default: DIFFBENCH_DB, or else "
        "diffbench/diffbench.db in your data folder)"
    )
    parser.add_argument("--db", type=check, default="", metavar="STORE", help=about)


def _existing_store(text: str) -> str:
    """Opening a mistyped name would make an empty store, and report that nothing has happened."""
    if text and ":" not in text and not Path(text).exists():
        raise ArgumentTypeError(f"cannot open the store {text}: there is no such file")
    return text


def add_existing_store(parser: ArgumentParser) -> None:
    add_store(parser, _existing_store)


def add_store(parser: ArgumentParser, check: Callable[[str], str] = str) -> None:
    where = parser.add_mutually_exclusive_group()
    add_db(where, check)
    where.add_argument("--remote", metavar="ADDRESS", help="use a running intermediary")
    add_json(parser)


def add_bench(parser: ArgumentParser, tools: str = " and ".join(DEFAULT_TOOLS)) -> None:
    about = (
        "a name from diffbench list, a name with settings (onnxruntime:opt=off), grpc://HOST:PORT, "
        "or a command that speaks GradBench's JSON; repeats"
    )
    about += f" (default: {tools})" if tools else ""
    parser.add_argument("--tool", action="append", default=[], help=about)
    about = "the seconds that a tool may take for one call"
    parser.add_argument("--timeout", type=seconds, default=0, metavar="S", help=about)
    parser.add_argument("-o", "--log", type=log_path, help="write the run's events as JSON lines")
    about = "the revision under test, such as a commit; stored with the results"
    parser.add_argument("--label", default="", metavar="TEXT", help=about)
    add_store(parser)
