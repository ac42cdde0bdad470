"""`diffbench latency`."""

import math
from argparse import Namespace
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from diffbench.cli import exits
from diffbench.cli.bench import following
from diffbench.cli.grammar.common import DEFAULT_TOOLS
from diffbench.cli.known import read_known
from diffbench.cli.output import complain, excerpt, note, say, say_json, say_table
from diffbench.cli.status_line import status_line
from diffbench.history import metrics
from diffbench.history.statistics.summary import Summary, merge
from diffbench.sdk.metric_names import PEAK_MEMORY
from diffbench.sdk.suites import read_suites
from diffbench.sdk.units import duration, memory
from diffbench.sdk.values import decode_struct
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.intermediary_pb2 import Event, ListResultsResponse
from diffbench.v1.result_pb2 import OUTCOME_TIMEOUT

Report = dict[str, Any]

_OPTIONS = ("match", "trials", "min_runs", "min_seconds")
_HEADER = ("case", "tool", "verdict", "import", "compile", "run", "spread", "calls", "memory")


def main(arguments: Namespace) -> int:
    tools = arguments.tool or DEFAULT_TOOLS
    tally = _Tally(read_known(arguments.known))
    suite = read_suites(arguments.suites)
    options = {key: value for key in _OPTIONS if (value := getattr(arguments, key)) is not None}
    with following(arguments, ["latency"], tools) as bench, status_line() as show:
        for event in bench.events(
            "latency", tools, options | {"cases": suite.upload(bench.client)}
        ):
            tally.take(event)
            if event.HasField("round"):
                show(f"Timed {event.round.description} on {event.round.tool}")
        cases = tally.cases(bench.client.results(bench.run_id))
    if arguments.json:
        say_json({"run": bench.run_id, "cases": cases, "notes": tally.notes})
    else:
        _say_cases(cases)
    if timed_out := bench.finished.outcome == OUTCOME_TIMEOUT:
        complain(f"{bench.finished.message}, which ended the run; raise --timeout")
    else:
        bench.raise_if_failed()
    if bench.interrupted:
        return exits.INTERRUPTED
    if tally.has_problems:
        return exits.BAD_INPUT
    statuses = [tool.get("status") for case in cases for tool in case["tools"].values()]
    fails = timed_out or "new" in statuses or any(case["disagree"] for case in cases)
    return exits.FAULT if fails else exits.CLEAN


class _Tally:
    """What the eval says beside the results."""

    def __init__(self, known: Collection[str]) -> None:
        self.notes: list[str] = []
        self.has_problems = False
        self._known = known
        self._identifiers: dict[str, Report] = {}
        self._devices: dict[str, str] = {}
        self._reports: dict[str, list[Report]] = defaultdict(list)

    def take(self, event: Event) -> None:
        if event.HasField("started"):
            started = event.started
            self._identifiers = {c.name: decode_struct(c.identifiers) for c in started.cases}
            self._devices = {tool.label: tool.description.device.name for tool in started.tools}
        elif event.HasField("report"):
            match decode_struct(event.report):
                case {"note": text}:
                    self.notes.append(text)
                    note(text)
                case {"case": name, "problem": problem}:
                    self.has_problems = True
                    complain(f"case {name!r}: {problem}")
                case {"case": name} as report:
                    self._reports[name].append(report)

    def cases(self, results: Sequence[ListResultsResponse]) -> list[Report]:
        trials = defaultdict(list)
        for result in results:
            trials[result.benchmark.name, result.tool].append(result)
        cases = []
        for name, identifiers in self._identifiers.items():
            reports = self._reports[name]
            differences = [*dict.fromkeys(line for r in reports for line in r["differences"])]
            tools = {
                label: {"device": device, **_outcome(found), **self._fault(name, label)}
                for label, device in self._devices.items()
                if (found := trials[name, label])
            }
            cases.append(
                {"name": name, "identifiers": identifiers, "tools": tools}
                | {"decided": reports[0]["decided"] if reports else None}
                | {"disagree": bool(differences), "differences": differences}
            )
        return cases

    def _fault(self, name: str, label: str) -> Report:
        for report in self._reports[name]:
            if fault := report["faults"].get(label):
                return {"id": fault, "status": "known" if fault in self._known else "new"}
        return {}


def _outcome(trials: Sequence[ListResultsResponse]) -> Report:
    """A tool's trials end with its first fault. Times of a tool that is at fault are left out."""
    verdict = Verdict.from_wire(trials[-1].verdict)
    outcome: Report = {"verdict": verdict.value, "message": trials[-1].message}
    outcome |= {"version": trials[0].tool_version, "trials": len(trials)}
    timings: dict[str, list[Summary]] = defaultdict(list)
    for trial in () if verdict.accuses else trials:
        for name, summary in metrics.summaries(trial).items():
            timings[name].append(Summary(*summary))
    peaks = timings.pop(PEAK_MEMORY, None)
    return outcome | {
        "timings": {name: _figures(merge(each)) for name, each in timings.items()},
        "peak_memory_bytes": round(merge(peaks).median) if peaks else None,
    }


def _figures(summary: Summary) -> Report:
    figures = {key: getattr(summary, key) for key in ("count", "median", "q1", "q3")}
    return figures | {"spread": math.expm1(summary.spread)}


def _say_cases(cases: Sequence[Report]) -> None:
    rows = [(case, label, tool) for case in cases for label, tool in case["tools"].items()]
    if rows:
        say_table(_HEADER, ([case["name"], label, *_cells(tool)] for case, label, tool in rows))
    remarks = [
        f"{case['name']} on {label}: {remark}"
        for case, label, tool in rows
        for remark in _remarks(tool)
    ]
    remarks += [f"{case['name']}: {line}" for case in cases for line in case["differences"]]
    for line in ["", *remarks] if remarks else ():
        say(line)


def _calls(tool: Report) -> Report | None:
    calls: Report | None = tool["timings"].get(metrics.main_timing(tool["timings"]))
    return calls


def _cells(tool: Report) -> Iterator[str]:
    calls, peak = _calls(tool), tool["peak_memory_bytes"]
    yield tool["verdict"]
    for figures in (*map(tool["timings"].get, ("import", "compile")), calls):
        yield duration(figures["median"]) if figures else ""
    yield f"{calls['spread']:.1%}" if calls and tool["trials"] > 1 else ""
    yield f"{calls['count']:,}" if calls else ""
    yield memory(peak) if peak else ""


def _remarks(tool: Report) -> Iterator[str]:
    if "id" in tool:
        yield f"{tool['verdict']} ({tool['status']}, ID {tool['id']})"
    if tool["verdict"] != Verdict.OK:
        yield from excerpt(tool["message"])
    if (
        (calls := _calls(tool))
        and calls["count"] == tool["trials"]
        and not tool["peak_memory_bytes"]
    ):
        yield "the tool timed one call a trial, which may have been a cold one"
