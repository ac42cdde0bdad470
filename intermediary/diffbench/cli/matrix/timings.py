"""A run's rounds as people read them: a line for each, and a closing table."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from diffbench.cli.output import note, plain
from diffbench.history.statistics.summary import summarize
from diffbench.sdk.metric_names import MAIN_TIMINGS, VALUE_FUNCTIONS
from diffbench.sdk.units import duration
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.intermediary_pb2 import Event, RoundRecord

HEADER = ("eval", "workload", "function", "tool", "median", "spread", "runs", "/ value", "verdict")
# Of a Python traceback. The last tells a tool's author where to look.
_FRAME = re.compile(r'^  File ".*", line \d+.*', re.MULTILINE)


@dataclass
class Timed:
    """One evaluate. Its figures are of the tool's own timing, and None if it gave none."""

    function: str
    description: str
    # Measured by the intermediary, with transport and every repetition.
    round_nanoseconds: int
    verdict: str
    median_nanoseconds: float | None = None
    # The distance between the quartiles, over the median.
    spread: float | None = None
    runs: int = 0
    ratio_to_value: float | None = None


class Rounds:
    """Follows one run, and prints its lines."""

    def __init__(self) -> None:
        self.module = ""
        self._timed: dict[int, Timed] = {}
        # The line of this round waits for its verdict.
        self._open: int | None = None

    def take(self, event: Event) -> None:
        verdict = None
        if event.HasField("analysis"):
            verdict = Verdict.from_wire(event.analysis.verdict)
            if timed := self._timed.get(event.analysis.round_id):
                timed.verdict = verdict.value
        if self._open is not None:
            note(f"  {verdict}" if verdict and event.analysis.round_id == self._open else "")
            self._open = None
        if verdict and verdict.accuses:
            note(f"[{event.analysis.round_id}] {event.analysis.message}")
        if event.HasField("round"):
            self._take_round(event.round)

    def timed(self) -> list[Timed]:
        usable = [t for t in self._timed.values() if t.verdict in ("ok", "undecided", "unchecked")]
        values = {t.description: t for t in usable if t.function in VALUE_FUNCTIONS}
        for timed in usable:
            value = values.get(timed.description, timed)
            if value is not timed and value.median_nanoseconds and timed.median_nanoseconds:
                timed.ratio_to_value = timed.median_nanoseconds / value.median_nanoseconds
        return list(self._timed.values())

    def _take_round(self, round_: RoundRecord) -> None:
        self.module = self.module or round_.module
        call = f"{round_.module} {round_.function or 'define'}".strip()
        about = round_.description if round_.description != round_.module else ""
        line = f"[{round_.id}] {call:16} {about:24} {duration(round_.nanoseconds):>9}"
        timings = ", ".join(
            f"{timing.name} {duration(summarize(timing.nanoseconds).median)}"
            + (f" x {runs:,}" if (runs := timing.count or len(timing.nanoseconds)) > 1 else "")
            for timing in round_.timings
            if timing.nanoseconds
        )
        line += f" ({timings})" if timings else ""
        if round_.function:
            self._timed[round_.id] = _timed(round_)
        if round_.HasField("failure"):
            note(f"{line}  {round_.failure.message}")
            for frame in _FRAME.findall(round_.failure.detail)[-1:]:
                note(frame)
        elif round_.function:
            print(plain(line), end="", file=sys.stderr, flush=True)
            self._open = round_.id
        else:
            note(line)


def _timed(round_: RoundRecord) -> Timed:
    timed = Timed(round_.function, round_.description, round_.nanoseconds, "unchecked")
    if round_.HasField("failure") or round_.unanswered:
        timed.verdict = Verdict.from_wire(round_.failure.verdict or Verdict.ERROR.wire).value
        return timed
    for timing in round_.timings:
        if timing.name in MAIN_TIMINGS and timing.nanoseconds:
            summary = summarize(timing.nanoseconds)
            timed.runs = timing.count or summary.count
            timed.median_nanoseconds = summary.median
            if summary.count > 1 and summary.median:
                timed.spread = (summary.q3 - summary.q1) / summary.median
    return timed


def table(runs: Sequence[tuple[str, str, Sequence[Timed]]]) -> Iterator[Sequence[object]]:
    """Takes each run's eval, tool and rounds. Tools that did the same work get adjacent rows."""
    alike: dict[tuple[str, str, str], list[tuple[str, Timed]]] = {}
    for eval_label, tool, rounds in runs:
        for timed in rounds:
            key = (eval_label, timed.description, timed.function)
            alike.setdefault(key, []).append((tool, timed))
    for key, rows in alike.items():
        for tool, timed in rows:
            yield (
                *key,
                tool,
                "" if timed.median_nanoseconds is None else duration(timed.median_nanoseconds),
                "" if timed.spread is None else f"{timed.spread:.1%}",
                f"{timed.runs:,}" if timed.runs else "",
                "" if timed.ratio_to_value is None else f"{timed.ratio_to_value:.2f}",
                timed.verdict,
            )
