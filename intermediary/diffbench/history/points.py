"""One run's point in a series, from its results there. Never reads samples."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from diffbench.history import metrics, moments, tables
from diffbench.history.statistics.summary import Summary, merge
from diffbench.sdk.verdicts import Verdict

# A row that starts with `COLUMNS`.
Row = Sequence[Any]

COLUMNS = (
    *tables.results.c["at", "id", "series_id", "run_id", "name", "tool", "tool_version"],
    *tables.results.c["verdict", "message", "summaries"],
    tables.runs.c.label,
)
AT, ID, SERIES_ID, RUN_ID, NAME, TOOL, VERSION, VERDICT, MESSAGE, SUMMARIES, LABEL = range(11)

_VERDICTS = {verdict.value: verdict for verdict in Verdict}
_GRAVITY = {verdict.value: (verdict.accuses, verdict == Verdict.OK) for verdict in Verdict}
_DIGITS = re.compile(r"([0-9]{1,18})")


class Point(NamedTuple):
    run_id: str
    started_at: datetime
    label: str
    # What the benchmark and the tool were called in this run.
    name: str
    tool: str
    version: str
    # Of the worst result.
    verdict: Verdict
    message: str
    # Nanoseconds, or bytes for `peak_memory`. Only of a timed run, and never with a fault.
    metrics: dict[str, Summary]

    @property
    def metric(self) -> str:
        """The timing that stands for the point, or nothing."""
        return metrics.main_timing(self.metrics)


def point_of(rows: Sequence[Row]) -> Point:
    """`rows` are one tool's results in one run, such as several trials of a case."""
    worst = max(rows, key=lambda row: _GRAVITY[row[VERDICT]])
    verdict, trials = _VERDICTS[worst[VERDICT]], defaultdict(list)
    for row in () if verdict.accuses else rows:
        for name, summary in row[SUMMARIES].items():
            trials[name].append(Summary(*summary))
    last = rows[-1]
    return Point(
        last[RUN_ID],
        moments.from_microseconds(last[AT]),
        last[LABEL],
        last[NAME],
        last[TOOL],
        last[VERSION],
        verdict,
        worst[MESSAGE],
        {name: merge(summaries, last[RUN_ID]) for name, summaries in trials.items()},
    )


def by_run(rows: Iterable[Row]) -> list[list[Row]]:
    """The rows of each point of one series, oldest first. A run may hold two builds of a tool."""
    groups = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row[AT], row[ID])):
        groups[row[RUN_ID], row[TOOL]].append(row)
    return list(groups.values())


def natural(text: str) -> list[Any]:
    """A sort key that puts n=9 before n=10, and 1.9 before 1.10."""
    parts: list[Any] = _DIGITS.split(text)
    parts[1::2] = map(int, parts[1::2])
    return parts
