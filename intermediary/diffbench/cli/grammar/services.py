"""The commands that run and serve any eval or tool."""

from argparse import ArgumentParser
from datetime import datetime
from functools import partial
from pathlib import Path

from diffbench.cli.grammar.common import (
    MOST_JOBS,
    Command,
    add_bench,
    add_db,
    add_existing_store,
    add_json,
    add_store,
    integer,
    log_path,
    seconds,
)
from diffbench.cli.grammar.web import add_dashboard

_DIALECTS = ("current", "original")


def _run(parser: ArgumentParser) -> None:
    add = parser.add_argument
    about = "an eval's name, autodiff for GradBench's twelve, or a command; repeats"
    add("--eval", action="append", required=True, help=about)
    about = "compact (the default), or in full in GradBench's current or original format"
    add("--log-format", choices=["compact", *_DIALECTS], default="compact", help=about)
    about = "fail only on outcomes other than those in this evals.txt, or in PATH/TOOL/evals.txt"
    add("--check", type=Path, metavar="PATH", help=about)


def _stdio(parser: ArgumentParser) -> None:
    parser.add_argument("kind", choices=["tool", "eval"])
    parser.add_argument("name", help="the tool or eval")


def _eval_flags(parser: ArgumentParser) -> None:
    parser.epilog = "An eval's own flags follow --, as in -- --quick. To list them: -- --help."
    parser.set_defaults(eval_flags=[])


def _dialect(parser: ArgumentParser) -> None:
    about = "of GradBench's JSON, where it cannot be told from an eval (default: %(default)s)"
    parser.add_argument("--dialect", choices=_DIALECTS, default="current", help=about)


def _runs(parser: ArgumentParser) -> None:
    parser.add_argument("run", nargs="?", metavar="RUN", help="show this run's results")
    about = "the most runs to list (default: %(default)s)"
    parser.add_argument("--limit", type=integer(1, 2**31 - 1), default=20, metavar="N", help=about)
    parser.add_argument("-o", "--log", type=log_path, help="write RUN's events as JSON lines")
    parser.add_argument("--out", type=Path, metavar="DIR", help="save RUN's findings here")


def _import(parser: ArgumentParser) -> None:
    add = parser.add_argument
    about = "a log in either format, gzipped or not, or a folder of .jsonl logs"
    add("paths", nargs="+", type=Path, metavar="LOG", help=about)
    add("--tool", default="", metavar="NAME", help="default: the name in the log")
    add("--tool-version", default="", metavar="TEXT")
    add("--label", default="", metavar="TEXT", help="the revision that was tested")
    about = "where the logs were made, as DIFFBENCH_MACHINE names it (default: unknown)"
    add("--machine", default="", metavar="NAME", help=about)
    add("--date", type=iso_date, help="when they were made (default: each file's date)")


def iso_date(text: str) -> datetime:
    return datetime.fromisoformat(text)


def _serve(parser: ArgumentParser) -> None:
    add = parser.add_argument
    about = "a whole bench, its intermediary alone, all installed evals, or one tool or eval"
    add("kind", choices=["bench", "intermediary", "evals", "tool", "eval"], help=about)
    add("name", nargs="?", help="the tool or eval")
    add("--listen", default="127.0.0.1:50051", metavar="ADDRESS", help="default: %(default)s")
    about = "a tool of the bench, or NAME=ADDRESS for an intermediary; repeats"
    add("--tool", action="append", default=[], help=about)
    about = "a tool that is offered while it runs, and the command to suggest if not; repeats"
    pair = "NAME=ADDRESS", "COMMAND"
    add("--optional-tool", action="append", default=[], nargs=2, metavar=pair, help=about)
    add("--evals", metavar="ADDRESS", help="where serve evals listens, with the same --jobs")
    about = "where serve eval listens; repeats, also with one name for several jobs"
    add("--eval", action="append", default=[], metavar="NAME=ADDRESS", help=about)
    about = "eval processes, one for each job of a campaign; those of serve evals take J ports"
    add("--jobs", type=integer(1, MOST_JOBS), metavar="J", help=about)
    add_db(parser)


def _vet(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--tool", action="append", required=True, help="a tool to check; repeats")
    about = "for one call (default: %(default)s)"
    add("--timeout", type=seconds, default=30, metavar="S", help=about)
    add_json(parser)


COMMANDS: list[Command] = [
    (
        "run",
        "Time autodiff tools on evals such as gmm.",
        _run,
        _eval_flags,
        _dialect,
        partial(add_bench, tools=""),
    ),
    ("stdio", "Act as a tool or an eval under GradBench's CLI.", _stdio, _eval_flags, _dialect),
    ("vet", "Check that a tool keeps to the protocol.", _vet, _dialect),
    ("runs", "List stored runs, or show one.", _runs, add_existing_store),
    ("import", "Add GradBench's logs to the store.", _import, add_store),
    ("list", "List the evals and tools.", add_store),
    ("serve", "Serve a bench, or a part of one, over gRPC.", _serve, _dialect, add_dashboard),
]
