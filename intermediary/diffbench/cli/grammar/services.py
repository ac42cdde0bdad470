"""The commands that run and serve any eval or tool."""

from argparse import ArgumentParser
from pathlib import Path

from diffbench.cli.grammar.common import MOST_JOBS, Command, add_bench, add_store, integer


def _run(parser: ArgumentParser) -> None:
    parser.add_argument("--eval", action="append", required=True, help="an eval to run; repeats")


def _runs(parser: ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", metavar="RUN", help="show this run's results")
    parser.add_argument("--limit", type=integer(1, 2**31 - 1), default=20, metavar="N")
    parser.add_argument("-o", "--log", type=Path, help="write RUN's events as JSON lines")
    parser.add_argument("--out", type=Path, metavar="DIR", help="save RUN's findings here")


def _serve(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("kind", choices=["bench", "tool", "eval"], help="a whole bench, or one service")
    add("name", nargs="?", help="the tool or eval")
    add("--listen", default="127.0.0.1:50051", metavar="ADDRESS", help="default: %(default)s")
    add("--tool", action="append", default=[], help="a tool of the bench; repeats")
    add("--jobs", type=integer(1, MOST_JOBS), metavar="J", help="the bench's fuzzing processes")
    add("--db", default="", metavar="URL", help="the bench's store (also DIFFBENCH_DB)")


COMMANDS: list[Command] = [
    ("run", "Run evals against tools.", _run, add_bench),
    ("runs", "List stored runs, or show one.", _runs, add_store),
    ("list", "List the evals and tools.", add_store),
    ("serve", "Serve a bench, a tool or an eval over gRPC.", _serve),
]
