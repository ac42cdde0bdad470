"""Reads what the runs of one match found, workload by workload."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from sqlalchemy import select

from diffbench.history import points, tables
from diffbench.history.entrants import Entrant
from diffbench.history.keys import flattened
from diffbench.history.points import Point, Row
from diffbench.history.store import Store
from diffbench.sdk.identity import fault_id
from diffbench.sdk.values import decode_struct
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.result_pb2 import BenchmarkCase


class State(NamedTuple):
    """The last word of one side on one workload."""

    # None if a failure of the run kept the workload from a result.
    verdict: Verdict | None
    message: str
    entrant: Entrant

    @property
    def is_failing(self) -> bool:
        return not self.verdict or self.verdict.accuses


class Records:
    def __init__(self, store: Store, members: Sequence[Entrant]) -> None:
        self._store = store
        self._grouping = grouping = store.grouping()
        self._declared: dict[str, dict[str, BenchmarkCase]] = {}
        self._rows: defaultdict[tuple[str, str], defaultdict[str, list[Row]]]
        self._rows = defaultdict(lambda: defaultdict(list))
        results = tables.results
        query = (
            select(*points.COLUMNS, tables.series.c.workload_key)
            .select_from(results.join(tables.series).join(tables.runs))
            .where(results.c.run_id.in_({one.run_id for one in members}))
            .where(results.c.tool.in_({one.tool for one in members}))
            .order_by(results.c.id)
        )
        with store.reading() as connection:
            for row in connection.execute(query).all():
                keys = grouping.keys.get(row[points.SERIES_ID])
                workload = keys.workload if keys else row[-1]
                self._rows[row[points.RUN_ID], row[points.TOOL]][workload].append(row)

    def workloads(self, members: Sequence[Entrant]) -> dict[str, None]:
        """Those with a result, in the order of the results."""
        return dict.fromkeys(key for one in members for key in self._rows[one.run_id, one.tool])

    def points(self, members: Sequence[Entrant], workload: str) -> Iterator[Point]:
        """Newest first."""
        return map(points.point_of, self._runs(members, workload))

    def series_id(self, members: Sequence[Entrant], workload: str) -> str:
        return self._grouping.series_of(next(self._runs(members, workload))[-1][points.SERIES_ID])

    def state(self, members: Sequence[Entrant], workload: str) -> State | None:
        for one in reversed(members):
            if point := next(self.points([one], workload), None):
                return State(point.verdict, point.message, one)
            # A run that declares no cases may have meant to cover any.
            if one.failure and workload in (self.declared(one) or [workload]):
                return State(None, one.failure, one)
        return None

    def declared(self, one: Entrant) -> dict[str, BenchmarkCase]:
        """By workload, the cases that its run set out to cover."""
        if one.run_id not in self._declared:
            cases = self._store.events(one.run_id, limit=1)[0].started.cases
            self._declared[one.run_id] = {
                self._grouping.rules.keys(decode_struct(case.identifiers)).workload: case
                for case in cases
            }
        return self._declared[one.run_id]

    @cached_property
    def replaying_runs(self) -> set[str]:
        with self._store.reading() as connection:
            return set(connection.scalars(select(tables.replays.c.run_id).distinct()))

    def printed_id(self, state: State, workload: str) -> str:
        """The ID that `latency` or `check` gave the fault, or nothing."""
        if not state.verdict or not state.verdict.accuses:
            return ""
        stored = next(self._runs([state.entrant], workload))[-1][points.SERIES_ID]
        with self._store.reading() as connection:
            query = select(tables.series.c.identifiers).filter_by(id=stored)
            parts = dict(flattened(connection.scalars(query).one()))
        case = self.declared(state.entrant).get(workload, BenchmarkCase())
        model = case.contents.get("model_id") or parts.get("model_id.sha256")
        return fault_id(parts["tool_id.tool"], model, state.verdict) if model else ""

    def _runs(self, members: Sequence[Entrant], workload: str) -> Iterator[list[Row]]:
        found = (self._rows[one.run_id, one.tool].get(workload) for one in reversed(members))
        return filter(None, found)
