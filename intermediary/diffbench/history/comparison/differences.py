"""Compares the verdicts and the metrics of each series."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from diffbench.history import metrics, points
from diffbench.history.comparison.findings import changed_findings
from diffbench.history.comparison.records import Records, State
from diffbench.history.comparison.sides import Match, sides_of
from diffbench.history.entrants import Entrant
from diffbench.history.points import Point
from diffbench.history.series import require_metrics
from diffbench.history.statistics.summary import Summary
from diffbench.history.store import Store
from diffbench.sdk.identity import short_id
from diffbench.sdk.metric_names import PEAK_MEMORY
from diffbench.sdk.verdicts import Verdict, outcome_name
from diffbench.v1 import history_pb2 as pb
from diffbench.v1.eval_pb2 import MODE_TIMED
from diffbench.v1.result_pb2 import OUTCOME_UNDEFINED
from diffbench.v1.tool_pb2 import VERDICT_UNSPECIFIED

# The earlier runs that set a series' level when the user names none. Their median outvotes two bad
# nights, and a real change stops being news after three.
_ROLLING_RUNS = 5
# Of each side. More would sharpen nothing, since levels drift.
_MOST_POINTS = 50
_WRONG = (Verdict.WRONG_RESULT, Verdict.WRONG_SHAPE, Verdict.WRONG_DTYPE)
_MAY_BE_TIMED = (Verdict.OK, Verdict.UNDECIDED)
_TIMED_CHANGES = {
    "slower": pb.CHANGE_SLOWER,
    "faster": pb.CHANGE_FASTER,
    "same": pb.CHANGE_SAME,
    "too-noisy": pb.CHANGE_TOO_NOISY,
}


class _Measured(NamedTuple):
    difference: pb.Difference
    # Before, after and other runs, each oldest first.
    runs: Sequence[Sequence[Summary]]


def compare(store: Store, request: pb.CompareRequest) -> pb.CompareResponse:
    sides = sides_of(store, request)
    tally = _Tally(store, request.metrics, sides.is_rolling)
    for match in sides.matches:
        tally.add(match)
    require_metrics(request.metrics, tally.known_metrics)
    _weigh(tally.measured)
    if tally.untimed:
        sides.notes.append(f"Series with no timing to compare on one side: {tally.untimed:,}.")
    differences = [*tally.differences, *changed_findings(store, sides)]
    differences.sort(key=lambda d: (d.change, d.eval, points.natural(d.name), d.tool, d.metric))
    return pb.CompareResponse(
        before=sides.before, after=sides.after, differences=differences, notes=sides.notes
    )


class _Tally:
    def __init__(self, store: Store, chosen: Sequence[str], is_rolling: bool) -> None:
        self.differences: list[pb.Difference] = []
        # Those of `differences` that wait for the statistics.
        self.measured: list[_Measured] = []
        self.known_metrics: set[str] = set()
        # Timed series that would otherwise pass for unchanged, as when one side was refused.
        self.untimed = 0
        self._store = store
        self._chosen = chosen
        self._is_rolling = is_rolling

    def add(self, match: Match) -> None:
        before, after, earlier = match
        records = Records(self._store, [*before, *after, *earlier])
        # A case that was retired long ago is not missing tonight.
        workloads = records.workloads([*after, *(before[-1:] if self._is_rolling else before)])
        if declared := {key for one in after if one.failure for key in records.declared(one)}:
            workloads |= dict.fromkeys(key for key in records.workloads(before) if key in declared)
        found = [d for workload in workloads for d in self._of_series(records, match, workload)]
        if after and after[-1].failure and all(d.change != pb.CHANGE_BROKEN for d in found):
            found.append(_of_run(match, self._has_baseline(match)))
        self.differences += found

    def _has_baseline(self, match: Match) -> bool:
        """Not if the user named a side that never ran this eval and tool: its faults may be old."""
        return self._is_rolling or bool(match.before)

    def _of_series(self, records: Records, match: Match, workload: str) -> list[pb.Difference]:
        members = [*match.before, *match.after]
        newest = next(records.points(members, workload))
        old, new = (records.state(side, workload) for side in (match.before, match.after))
        # A first replay's news is its finding's, which has a row and an ID of its own.
        if new and not old and new.entrant.run_id in records.replaying_runs:
            return []
        change = _change(old, new)
        if new and not old and new.is_failing and self._has_baseline(match):
            change = pb.CHANGE_NEWLY_WRONG if new.verdict in _WRONG else pb.CHANGE_BROKEN
        printed_id = new and records.printed_id(new, workload)

        def difference(metric: str) -> pb.Difference:
            return pb.Difference(
                id=printed_id or _fault_id(members[-1], workload=workload, metric=metric),
                change=change,
                series_id=records.series_id(members, workload),
                eval=members[-1].eval,
                name=newest.name,
                tool=members[-1].tool,
                before_version=old.entrant.version if old else "",
                after_version=new.entrant.version if new else "",
                before_verdict=old.verdict.wire if old and old.verdict else VERDICT_UNSPECIFIED,
                after_verdict=new.verdict.wire if new and new.verdict else VERDICT_UNSPECIFIED,
                message=new.message if new and not metric else "",
                metric=metric,
            )

        self.known_metrics.update(newest.metrics)
        measured = []
        if members[-1].mode == MODE_TIMED and new and new.verdict in _MAY_BE_TIMED:
            runs = [[*islice(records.points(side, workload), _MOST_POINTS)] for side in match]
            for metric in dict.fromkeys(self._chosen or metrics.compared(newest.metrics)):
                before, after, earlier = (_summaries(side, metric) for side in runs)
                if self._is_rolling:
                    earlier, before = before[:-_ROLLING_RUNS], before[-_ROLLING_RUNS:]
                if before and after:
                    measured.append(_Measured(difference(metric), (before, after, earlier)))
        self.measured += measured
        if members[-1].mode == MODE_TIMED and change == pb.CHANGE_SAME and not measured:
            self.untimed += any(side and side.verdict in _MAY_BE_TIMED for side in (old, new))
        of_verdict = [] if measured and change == pb.CHANGE_SAME else [difference("")]
        return [*of_verdict, *(one.difference for one in measured)]


def _change(old: State | None, new: State | None) -> pb.Change.ValueType:
    if not old or not new:
        return pb.CHANGE_ONLY_BEFORE if old else pb.CHANGE_ONLY_AFTER
    was_failing, is_failing = old.is_failing, new.is_failing
    if new.verdict == Verdict.OK:
        return (
            pb.CHANGE_FIXED if was_failing or old.verdict == Verdict.UNSUPPORTED else pb.CHANGE_SAME
        )
    # An answer that nobody can trust is worse than none, so it is news even after a failure.
    if new.verdict in _WRONG and old.verdict not in _WRONG:
        return pb.CHANGE_NEWLY_WRONG
    if is_failing and was_failing:
        return pb.CHANGE_STILL_FAILING
    # Where a tool refuses a module, the cases that follow have no result.
    if not new.verdict and old.verdict == Verdict.UNSUPPORTED:
        return pb.CHANGE_SAME
    if is_failing or (new.verdict, old.verdict) == (Verdict.UNSUPPORTED, Verdict.OK):
        return pb.CHANGE_BROKEN
    return pb.CHANGE_SAME


def _of_run(match: Match, has_baseline: bool) -> pb.Difference:
    """For a failure that cost no result which the other side has."""
    new = match.after[-1]
    old = match.before[-1] if match.before else None
    change = pb.CHANGE_STILL_FAILING if old and old.failure else pb.CHANGE_BROKEN
    # A tool that has never had this eval's module is not at fault for refusing it.
    if not has_baseline or (not old and new.outcome == outcome_name(OUTCOME_UNDEFINED)):
        change = pb.CHANGE_ONLY_AFTER
    return pb.Difference(
        id=_fault_id(new),
        change=change,
        eval=new.eval,
        name=f"the run ({new.outcome})",
        tool=new.tool,
        before_version=old.version if old else "",
        after_version=new.version,
        message=new.failure,
    )


def _fault_id(one: Entrant, **parts: str) -> str:
    """The same on every machine, so that a team can share its file of known faults."""
    return short_id({"eval": one.eval_id, "tool": one.tool_key, **parts})


def _summaries(newest_first: Sequence[Point], metric: str) -> list[Summary]:
    return [point.metrics[metric] for point in reversed(newest_first) if metric in point.metrics]


def _weigh(measured: Sequence[_Measured]) -> None:
    if not measured:
        return
    # Imported late: SciPy is slow to load, and verdicts alone do not need it.
    from diffbench.history.statistics import comparison

    pairs = [
        comparison.Pair(runs[0], runs[1], runs[2], difference.metric == PEAK_MEMORY)
        for difference, runs in measured
    ]
    for (difference, _), found in zip(measured, comparison.compare(pairs), strict=True):
        difference.change, difference.message = _TIMED_CHANGES[found.change], found.advice
        difference.before, difference.after = found.before, found.after
        difference.ratio, difference.low, difference.high = found.ratio, found.low, found.high
