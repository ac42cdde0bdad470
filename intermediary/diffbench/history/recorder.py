"""Turns one run into rows. The caller owns the transactions."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, insert, select, update

from diffbench.history import contents, metrics, moments, tables
from diffbench.history.database import insert_if_new
from diffbench.history.keys import key_of, keys_of
from diffbench.history.standings import Standings
from diffbench.sdk.blobs import digest_of
from diffbench.sdk.errors import BadInput
from diffbench.sdk.identity import machine_id, tool_identifiers
from diffbench.sdk.values import decode_struct
from diffbench.sdk.verdicts import Verdict, outcome_name
from diffbench.v1.eval_pb2 import MODE_TIMED
from diffbench.v1.intermediary_pb2 import (
    Event,
    ListResultsResponse,
    RoundRecord,
    RunFinished,
    RunStarted,
)
from diffbench.v1.result_pb2 import Finding
from diffbench.v1.value_pb2 import Struct

Result = ListResultsResponse
Row = dict[str, Any]

# Built once: SQLAlchemy takes longer to build and recognise a statement than SQLite to run it.
_ADD_EVENTS = insert(tables.events)
_ADD_RESULTS = insert(tables.results).inline()
_VERDICTS = {verdict.wire: verdict for verdict in Verdict}


class Mark(NamedTuple):
    """How far a recorder has come. Set it back to write a lost transaction again."""

    events: int = 0
    # The workloads whose bytes have been remembered.
    proven: frozenset[str] = frozenset()


class Recorder:
    def __init__(self, started: RunStarted) -> None:
        self._started = started
        self._id = started.run_id
        self._moment = moments.parse(started.started_at)
        self._at = moments.as_microseconds(self._moment)
        self._machine = machine_id(started.machine)
        self._tools = {t.label: (tool_identifiers(t), t.description.version) for t in started.tools}
        self._standings = Standings(started)
        self.mark = Mark()
        # Most runs continue old series, and are spared a statement for each result.
        self._stored_series: set[str] = set()
        # By workload, the cases whose bytes are to be remembered at their first result.
        self._claimed = {
            keys_of(decode_struct(case.identifiers), "").workload: case
            for case in started.cases
            if case.contents
        }

    def begin(self, connection: Connection, options: Struct) -> bool:
        """Whether the run is new. Raises BadInput if the bytes behind an identifier changed."""
        started = self._started
        run = {
            "id": self._id,
            "eval": started.eval,
            "eval_id": started.eval_id,
            "tools": list(self._tools),
            "options": options.SerializeToString(),
            "started_at": moments.as_column(self._moment),
            "mode": started.mode,
            "label": started.label,
            "machine": self._machine,
        }
        add_run = insert_if_new(connection.engine.name, tables.runs).returning(tables.runs.c.id)
        if not connection.execute(add_run, run).all():
            return False
        machine = {"id": self._machine, "description": started.machine.SerializeToString()}
        _add_new(connection, tables.machines, {self._machine: machine})
        contents.guard(connection, started.cases)
        if participants := self.participants():
            connection.execute(insert(tables.participants), participants)
        self.add(connection, [Event(started=started)], [])
        old = select(tables.series.c.id).filter_by(machine=self._machine, eval_id=started.eval_id)
        self._stored_series.update(connection.scalars(old))
        return True

    def participants(self) -> list[Row]:
        return [
            {
                "run_id": self._id,
                "position": position,
                "machine": self._machine,
                "eval_id": self._started.eval_id,
                "tool_key": key_of(identifiers),
                "at": self._at,
                "tool": label,
                "tool_version": version,
                "identifiers": identifiers,
                "failure": "",
            }
            for position, (label, (identifiers, version)) in enumerate(self._tools.items())
        ]

    def add(
        self, connection: Connection, events: Sequence[Event], results: Sequence[Result]
    ) -> None:
        """Also stores what an event implies: a finding, or a run's outcome and final counts."""
        if results:
            self._add_results(connection, results)
        rows: list[Row] = []
        for event in events:
            self._standings.take(event)
            if event.HasField("finding"):
                self._add_finding(connection, event.finding)
                stamp = event.elapsed_nanoseconds
                event = Event(elapsed_nanoseconds=stamp, finding=bare(event.finding))
            elif event.HasField("finished"):
                self._finish(connection, event.finished)
            position, serialized = self.mark.events + len(rows) + 1, event.SerializeToString()
            rows.append({"run_id": self._id, "position": position, "event": serialized})
        connection.execute(_ADD_EVENTS, rows)
        self.mark = self.mark._replace(events=self.mark.events + len(rows))

    def is_stored(self, connection: Connection, mark: Mark) -> bool:
        event = select(tables.events.c.position).filter_by(run_id=self._id, position=mark.events)
        return connection.scalar(event) is not None

    def count(self, connection: Connection, counters: Mapping[str, float]) -> None:
        run = update(tables.runs).filter_by(id=self._id)
        now = moments.as_column(datetime.now(UTC))
        finite = {name: value for name, value in counters.items() if math.isfinite(value)}
        connection.execute(run.values(counters=finite, counted_at=now))

    def rows_of(self, result: Result) -> tuple[Row, Row]:
        """Those of its series and of itself."""
        if result.tool not in self._tools or result.verdict not in _VERDICTS:
            raise BadInput(
                f"result {result.benchmark.name!r} needs a verdict and a tool of the run"
            )
        tools_share, version = self._tools[result.tool]
        identifiers = decode_struct(result.benchmark.identifiers) | tools_share
        keys = keys_of(identifiers, self._machine)
        verdict = _VERDICTS[result.verdict]
        series = {
            "id": keys.series,
            "workload_key": keys.workload,
            "tool_key": keys.tool,
            "machine": self._machine,
            "eval_id": self._started.eval_id,
            "identifiers": identifiers,
        }
        return series, {
            "run_id": self._id,
            "series_id": keys.series,
            "at": self._at,
            "name": result.benchmark.name,
            "tool": result.tool,
            "tool_version": version,
            "verdict": verdict.value,
            "message": result.message,
            "nanoseconds": result.nanoseconds,
            "peak_memory_bytes": result.peak_memory_bytes,
            "summaries": metrics.summaries(result) if self._started.mode == MODE_TIMED else {},
            "samples": RoundRecord(timings=result.timings).SerializeToString(),
        }

    def _add_results(self, connection: Connection, results: Sequence[Result]) -> None:
        series, rows = zip(*map(self.rows_of, results), strict=True)
        workloads = {row["workload_key"] for row in series}
        if proven := (workloads & self._claimed.keys()) - self.mark.proven:
            contents.remember(connection, [self._claimed[key] for key in sorted(proven)])
            self.mark = self.mark._replace(proven=self.mark.proven | proven)
        new = {row["id"]: row for row in series if row["id"] not in self._stored_series}
        _add_new(connection, tables.series, new)
        connection.execute(_ADD_RESULTS, rows)
        for result, row in zip(results, rows, strict=True):
            if _VERDICTS[result.verdict].accuses:
                self._standings.accuse(result.tool)
            if finding_id := result.benchmark.replays:
                replay = {key: row[key] for key in ("run_id", "tool", "tool_version", "verdict")}
                connection.execute(insert(tables.replays), replay | {"finding_id": finding_id})

    def _add_finding(self, connection: Connection, finding: Finding) -> None:
        digests = {path: digest_of(content) for path, content in finding.artifacts.items()}
        files = {
            d: {"digest": d, "content": finding.artifacts[path]} for path, d in digests.items()
        }
        _add_new(connection, tables.artifacts, files)
        row = {
            "run_id": self._id,
            "finding_id": finding.id,
            "tool": finding.tool,
            "finding": bare(finding).SerializeToString(),
            "artifacts": digests,
        }
        connection.execute(insert(tables.findings), row)

    def _finish(self, connection: Connection, finished: RunFinished) -> None:
        run = update(tables.runs).filter_by(id=self._id)
        connection.execute(run.values(outcome=outcome_name(finished.outcome)))
        if finished.counters:
            self.count(connection, finished.counters)
        for position, label in enumerate(self._tools):
            row = update(tables.participants).filter_by(run_id=self._id, position=position)
            connection.execute(row.values(self._standings.of(label, finished)._asdict()))
        for finding in finished.findings:
            row = update(tables.findings).filter_by(
                run_id=self._id, finding_id=finding.id, tool=finding.tool
            )
            connection.execute(row.values(finding=bare(finding).SerializeToString()))


def bare(finding: Finding) -> Finding:
    """A copy without artifacts."""
    copy = Finding()
    copy.CopyFrom(finding)
    copy.ClearField("artifacts")
    return copy


def _add_new(connection: Connection, table: Table, rows: Mapping[str, Row]) -> None:
    """In the order of their keys, so that two writers never wait for each other's rows."""
    if rows:
        statement = insert_if_new(connection.engine.name, table)
        connection.execute(statement, [rows[key] for key in sorted(rows)])
