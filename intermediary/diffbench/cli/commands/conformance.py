"""`diffbench conformance`."""

from argparse import Namespace

from diffbench.cli import exits
from diffbench.cli.bench import following
from diffbench.cli.grammar.common import DEFAULT_TOOLS
from diffbench.cli.output import say, say_json, say_table
from diffbench.cli.status_line import status_line
from diffbench.sdk.values import decode_struct

_COLUMNS = {
    "passed": ("ok",),
    "wrong": ("wrong-result", "wrong-shape", "wrong-dtype"),
    "failed": ("error", "crash", "timeout"),
    "unsupported": ("unsupported",),
    "undecided": ("undecided",),
}


def main(arguments: Namespace) -> int:
    tools = arguments.tool or DEFAULT_TOOLS
    reports = {}
    with following(arguments, ["conformance"], tools) as bench, status_line() as show:
        for event in bench.events("conformance", tools, {"match": arguments.match}):
            if event.HasField("progress"):
                show("{done:,.0f} of {total:,.0f} cases".format_map(event.progress.counters))
            elif event.HasField("report"):
                report = decode_struct(event.report)
                reports[report["tool"]] = {
                    column: sum(report["counts"].get(verdict, 0) for verdict in verdicts)
                    for column, verdicts in _COLUMNS.items()
                } | {"faults": report["faults"]}
    if arguments.json:
        say_json({"run": bench.run_id, "tools": reports})
    else:
        rows = ([label, *(report[c] for c in _COLUMNS)] for label, report in reports.items())
        say_table(["tool", *_COLUMNS], rows)
        say(f"For each case's verdict: diffbench runs {bench.run_id}")
    bench.raise_if_failed()
    if bench.interrupted:
        return exits.INTERRUPTED
    return exits.FAULT if any(report["faults"] for report in reports.values()) else exits.CLEAN
