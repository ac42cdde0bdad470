"""The commands that read the history."""

from argparse import ArgumentParser

from diffbench.cli.grammar.common import Command, add_existing_store, add_store, integer
from diffbench.cli.grammar.graphs import add_known_file

LISTED_SERIES = 50
_count = integer(0, 2**31 - 1)


def _narrowing(parser: ArgumentParser) -> None:
    parser.add_argument("--eval", default="", help="only this eval")
    about = "only this tool; a bare name covers all its settings"
    parser.add_argument("--tool", default="", help=about)


def _history(parser: ArgumentParser) -> None:
    add = parser.add_argument
    about = "a series' ID, or words in its name, tool or eval (default: list all series)"
    add("words", nargs="*", metavar="WORD", help=about)
    add("--machine", default="", help="only this machine, by its name or ID")
    about = "such as compile or peak_memory (default: the series' main timing)"
    add("--metric", default="", metavar="NAME", help=about)
    add("--points", action="store_true", help="show points even with no WORD")
    add("--changes", action="store_true", help="only the series that have change points")
    about = f"the most series; 0 for all (default: {LISTED_SERIES}, and all in an export)"
    add("--limit", type=_count, metavar="N", help=about)
    about = "the most points in a table; 0 for all (default: %(default)s)"
    add("--last", type=_count, default=20, metavar="N", help=about)
    add("--csv", action="store_true", help="print every point and metric as CSV")


def _compare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    about = (
        "BEFORE and AFTER, each a run's ID, a label or a tool's version. One alone is compared "
        "with what came earlier (default: the latest run of each eval and tool)"
    )
    add("sides", nargs="*", metavar="SIDE", help=about)
    about = "one to compare; repeats (default: the main timing, compile and peak_memory)"
    add("--metric", action="append", default=[], metavar="NAME", help=about)
    about = "with no SIDE, leave out runs this much older than the newest (default: 24)"
    add("--hours", type=integer(1, 10**6), default=0, metavar="H", help=about)
    add("--across-machines", action="store_true", help="compare runs of unlike machines")
    add("--all", action="store_true", help="list every row, also those that did not change")
    add("--markdown", action="store_true", help="print Markdown, as for a pull request")


def _identifiers(parser: ArgumentParser) -> None:
    about = (
        "add NAME DEFAULT: results that lack NAME count as having DEFAULT. drop NAME: results that "
        "differ only in NAME are one series. reset NAME: undo either. accept ID...: continue a "
        "series whose bytes have changed (default: list the rules)"
    )
    parser.add_argument("words", nargs="*", metavar="ACTION", help=about)


COMMANDS: list[Command] = [
    (
        "history",
        "List series, or show their points and changes.",
        _history,
        _narrowing,
        add_existing_store,
    ),
    (
        "compare",
        "Say what got slower, what broke and what was fixed.",
        _compare,
        _narrowing,
        add_known_file,
        add_existing_store,
    ),
    ("identifiers", "Add or drop an identifier, or accept new bytes.", _identifiers, add_store),
]
