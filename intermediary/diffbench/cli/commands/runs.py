"""`diffbench runs`."""

from argparse import Namespace
from statistics import median
from typing import Any

from diffbench.cli import exits
from diffbench.cli.bench import connect
from diffbench.cli.event_log import event_log
from diffbench.cli.harvest import Harvest
from diffbench.cli.output import say, say_json, say_table
from diffbench.sdk.client import Client
from diffbench.sdk.errors import BadInput
from diffbench.sdk.identity import machine_handle
from diffbench.sdk.metric_names import MAIN_TIMINGS
from diffbench.sdk.units import duration
from diffbench.sdk.values import decode_struct
from diffbench.sdk.verdicts import Verdict, outcome_name


def main(arguments: Namespace) -> int:
    if not arguments.run and (arguments.log or arguments.out):
        raise BadInput("--log and --out need the ID of a run")
    with connect(arguments) as client:
        if arguments.run:
            _export(client, arguments)
            _show_run(client, arguments)
        else:
            _list_runs(client, arguments)
    return exits.CLEAN


def _list_runs(client: Client, arguments: Namespace) -> None:
    runs = [
        {
            "id": run.id,
            "started": run.started_at,
            "eval": run.eval,
            "outcome": outcome_name(run.outcome) if run.outcome else "unfinished",
            "label": run.label,
            "machine": machine_handle(run.machine),
            "tools": list(run.tools),
        }
        for run in client.runs(arguments.limit)
    ]
    if arguments.json:
        say_json({"runs": runs})
    elif runs:
        rows = ([*(run | {"tools": " ".join(run["tools"])}).values()] for run in runs)
        say_table(list(runs[0]), rows)
        if any(run["outcome"] == "invalid" for run in runs):
            say("invalid: the run found a fault in a tool. For a run's results: diffbench runs ID")
    else:
        say("No runs are stored yet. Try diffbench fuzz.")


def _export(client: Client, arguments: Namespace) -> None:
    events = client.log(arguments.run) if arguments.log or arguments.out else []
    with event_log(arguments.log) as log:
        for event in events:
            log(event)
    if arguments.out and events:
        harvest = Harvest(arguments.out, known=())
        harvest.take(events[0])
        for finding in client.findings(arguments.run, with_artifacts=True):
            harvest.save(finding)


def _show_run(client: Client, arguments: Namespace) -> None:
    results: list[dict[str, Any]] = [
        {
            "name": result.benchmark.name,
            "tool": result.tool,
            "version": result.tool_version,
            "verdict": Verdict.from_wire(result.verdict).value,
            "message": result.message,
            "nanoseconds": result.nanoseconds,
            "timings": {timing.name: list(timing.nanoseconds) for timing in result.timings},
            "peak_memory_bytes": result.peak_memory_bytes,
            "identifiers": decode_struct(result.benchmark.identifiers),
        }
        for result in client.results(arguments.run)
    ]
    findings = [
        {"id": finding.id, "tool": finding.tool, "count": finding.count, "title": finding.title}
        for finding in client.findings(arguments.run)
    ]
    if arguments.json:
        say_json({"results": results, "findings": findings})
        return
    if results:
        columns = ("name", "tool", "version", "verdict")
        rows = ([*(result[key] for key in columns), *_times(result)] for result in results)
        say_table((*columns, "median", "round"), rows)
    if findings:
        say_table(list(findings[0]), (list(finding.values()) for finding in findings))
    if not results and not findings:
        say("The run has no results and no findings.")


def _times(result: dict[str, Any]) -> tuple[str, str]:
    """Of one call by the tool's own clock, and of the whole round with all its repetitions."""
    samples = [sample for name in MAIN_TIMINGS for sample in result["timings"].get(name, ())]
    return duration(median(samples)) if samples else "", duration(result["nanoseconds"])
