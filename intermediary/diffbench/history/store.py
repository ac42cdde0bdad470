"""Writes and reads runs. Each write is one transaction, so a kill loses nothing finished."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Table, insert, select, update

from diffbench.history import tables
from diffbench.history.database import open_database
from diffbench.sdk import identity
from diffbench.sdk.blobs import digest_of
from diffbench.sdk.errors import BadInput
from diffbench.sdk.values import decode_struct, encode_struct
from diffbench.sdk.verdicts import Verdict, outcome_name
from diffbench.v1.intermediary_pb2 import Event, ListResultsResponse, RunStarted, StoredRun
from diffbench.v1.result_pb2 import BenchmarkCase, Finding, Outcome
from diffbench.v1.tool_pb2 import Timing
from diffbench.v1.value_pb2 import Struct

Result = ListResultsResponse


class UnknownRun(BadInput):
    def __init__(self, run_id: str) -> None:
        super().__init__(f"the store has no run {run_id!r}")


class Store:
    def __init__(self, location: str) -> None:
        self._engine = open_database(location)

    def close(self) -> None:
        self._engine.dispose()

    def add_run(self, started: RunStarted, eval_id: str, options: Struct) -> None:
        row = {
            "id": started.run_id,
            "eval": started.eval,
            "eval_id": eval_id,
            "tools": [tool.label for tool in started.tools],
            "options": options.SerializeToString(),
            "started_at": datetime.now(UTC).replace(tzinfo=None),
        }
        with self._engine.begin() as connection:
            connection.execute(insert(tables.runs), row)

    def add_events(
        self, run_id: str, first_position: int, events: Sequence[Event], result: Result | None
    ) -> None:
        """Also stores what an event implies: a finding, or a run's outcome and final counts."""
        with self._engine.begin() as connection:
            if result:
                _add_result(connection, run_id, result)
            for position, event in enumerate(events, first_position):
                if event.HasField("finding"):
                    _add_finding(connection, run_id, event.finding)
                    event = Event(
                        elapsed_nanoseconds=event.elapsed_nanoseconds, finding=bare(event.finding)
                    )
                if event.HasField("finished"):
                    _finish(connection, run_id, event)
                row = {"run_id": run_id, "position": position, "event": event.SerializeToString()}
                connection.execute(insert(tables.events), row)

    def runs(self, limit: int) -> list[StoredRun]:
        query = select(tables.runs).order_by(tables.runs.c.started_at.desc()).limit(limit)
        with self._engine.begin() as connection:
            return [
                StoredRun(
                    id=row.id,
                    eval=row.eval,
                    tools=row.tools,
                    started_at=row.started_at.replace(tzinfo=UTC).isoformat(timespec="seconds"),
                    outcome=Outcome.Value(f"OUTCOME_{row.outcome or 'unspecified'}".upper()),
                )
                for row in connection.execute(query)
            ]

    def events(self, run_id: str) -> list[Event]:
        events = tables.events
        query = select(events.c.event).where(events.c.run_id == run_id).order_by(events.c.position)
        with self._engine.begin() as connection:
            _require_run(connection, run_id)
            return [Event.FromString(event) for event in connection.scalars(query)]

    def results(self, run_id: str) -> list[Result]:
        results = tables.results
        query = (
            select(results, tables.benchmarks.c.identifiers)
            .join(tables.benchmarks)
            .where(results.c.run_id == run_id)
            .order_by(results.c.id)
        )
        with self._engine.begin() as connection:
            _require_run(connection, run_id)
            return [
                Result(
                    benchmark=BenchmarkCase(
                        name=row.name, identifiers=encode_struct(row.identifiers)
                    ),
                    tool=row.tool,
                    tool_version=row.tool_version,
                    verdict=Verdict(row.verdict).wire,
                    message=row.message,
                    nanoseconds=row.nanoseconds,
                    timings=[Timing(name=k, nanoseconds=v) for k, v in row.timings.items()],
                )
                for row in connection.execute(query)
            ]

    def findings(self, run_id: str, with_artifacts: bool) -> list[Finding]:
        """Those of every run, if `run_id` is empty."""
        query = select(tables.findings).order_by(tables.findings.c.id)
        found = []
        with self._engine.begin() as connection:
            if run_id:
                _require_run(connection, run_id)
                query = query.where(tables.findings.c.run_id == run_id)
            for row in connection.execute(query).all():
                found.append(finding := Finding.FromString(row.finding))
                for path, digest in row.artifacts.items() if with_artifacts else ():
                    content = select(tables.artifacts.c.content).filter_by(digest=digest)
                    finding.artifacts[path] = connection.execute(content).scalar_one()
        return found


def bare(finding: Finding) -> Finding:
    """A copy without artifacts."""
    copy = Finding()
    copy.CopyFrom(finding)
    copy.ClearField("artifacts")
    return copy


def _require_run(connection: Connection, run_id: str) -> None:
    if not connection.scalar(select(tables.runs.c.id).filter_by(id=run_id)):
        raise UnknownRun(run_id)


def _add_once(connection: Connection, table: Table, digest: str, row: Mapping[str, Any]) -> str:
    if not connection.scalar(select(table.c.digest).filter_by(digest=digest)):
        connection.execute(insert(table), {"digest": digest, **row})
    return digest


def _add_result(connection: Connection, run_id: str, result: Result) -> None:
    identifiers = decode_struct(result.benchmark.identifiers)
    digest = identity.digest(identifiers)
    row = {
        "run_id": run_id,
        "benchmark": _add_once(connection, tables.benchmarks, digest, {"identifiers": identifiers}),
        "name": result.benchmark.name,
        "tool": result.tool,
        "tool_version": result.tool_version,
        "verdict": Verdict.from_wire(result.verdict).value,
        "message": result.message,
        "nanoseconds": result.nanoseconds,
        "timings": _samples(result.timings),
    }
    connection.execute(insert(tables.results), row)


def _samples(timings: Sequence[Timing]) -> dict[str, list[int]]:
    return {timing.name: list(timing.nanoseconds) for timing in timings}


def _add_finding(connection: Connection, run_id: str, finding: Finding) -> None:
    row = {
        "run_id": run_id,
        "finding_id": finding.id,
        "tool": finding.tool,
        "finding": bare(finding).SerializeToString(),
        "artifacts": {
            path: _add_once(connection, tables.artifacts, digest_of(content), {"content": content})
            for path, content in finding.artifacts.items()
        },
    }
    connection.execute(insert(tables.findings), row)


def _finish(connection: Connection, run_id: str, event: Event) -> None:
    outcome = outcome_name(event.finished.outcome)
    connection.execute(update(tables.runs).filter_by(id=run_id).values(outcome=outcome))
    for finding in event.finished.findings:
        row = update(tables.findings).filter_by(
            run_id=run_id, finding_id=finding.id, tool=finding.tool
        )
        connection.execute(row.values(finding=finding.SerializeToString()))
