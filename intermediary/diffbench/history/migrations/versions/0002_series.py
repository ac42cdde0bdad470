"""Series by machine, summaries beside packed samples, outcomes by tool, replays and rules.

It makes rows with today's Recorder and Standings. A test pins them to those that 0.2.0 made.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

from diffbench.history import moments
from diffbench.history.recorder import Recorder, Result
from diffbench.history.standings import Standings
from diffbench.sdk.values import encode_struct
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import eval_pb2
from diffbench.v1.intermediary_pb2 import Event, RunStarted
from diffbench.v1.result_pb2 import BenchmarkCase
from diffbench.v1.tool_pb2 import Timing

revision = "0002"
down_revision = "0001"

# The first schema kept no mode. An eval that is not listed here gets the default, which is timed.
_MODES = {
    "check": eval_pb2.MODE_CHECK,
    "conformance": eval_pb2.MODE_CHECK,
    "reduce": eval_pb2.MODE_CHECK,
    "fuzz": eval_pb2.MODE_CAMPAIGN,
}


def upgrade() -> None:
    op.add_column("runs", sa.Column("mode", sa.Integer, nullable=False, server_default="1"))
    op.add_column("runs", sa.Column("label", sa.Text, nullable=False, server_default=""))
    op.add_column("runs", sa.Column("machine", sa.String(16), nullable=False, server_default=""))
    op.add_column("runs", sa.Column("counters", sa.JSON))
    op.add_column("runs", sa.Column("counted_at", sa.DateTime))
    op.create_index("ix_runs_machine", "runs", ["machine", "started_at"])
    op.drop_index("ix_results_run_id")
    op.rename_table("results", "old_results")
    _create_tables()
    connection, schema = op.get_bind(), sa.MetaData()
    schema.reflect(connection)
    op.create_index("ix_old_results_run_id", "old_results", ["run_id"])
    _carry_over(connection, schema.tables)
    op.drop_table("old_results")
    op.drop_table("benchmarks")


def _required(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]


def _of_run() -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(["run_id"], ["runs.id"])


def _create_tables() -> None:
    key, run_id, text, primary = sa.String(16), sa.String(32), sa.Text, sa.PrimaryKeyConstraint
    op.create_table("machines", *_required(id=key, description=sa.LargeBinary), primary("id"))
    op.create_table(
        "participants",
        *_required(run_id=run_id, position=sa.Integer, machine=key, eval_id=text, tool_key=key),
        *_required(at=sa.BigInteger, tool=text, tool_version=text, identifiers=sa.JSON),
        sa.Column("outcome", text),
        *_required(failure=text),
        primary("run_id", "position"),
        _of_run(),
        sa.Index("ix_participants_latest", "machine", "eval_id", "tool_key", "at"),
    )
    op.create_table(
        "series",
        *_required(id=key, workload_key=key, tool_key=key, machine=key, eval_id=text),
        *_required(identifiers=sa.JSON),
        primary("id"),
    )
    op.create_table(
        "results",
        *_required(id=sa.Integer, run_id=run_id, series_id=key, at=sa.BigInteger),
        *_required(name=text, tool=text, tool_version=text, verdict=text, message=text),
        *_required(nanoseconds=sa.BigInteger, peak_memory_bytes=sa.BigInteger),
        *_required(summaries=sa.JSON, samples=sa.LargeBinary),
        primary("id"),
        _of_run(),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"]),
        sa.Index("ix_results_run_id", "run_id"),
        sa.Index("ix_results_series", "series_id", "at"),
    )
    op.create_table(
        "replays",
        *_required(id=sa.Integer, run_id=run_id, finding_id=text),
        *_required(tool=text, tool_version=text, verdict=text),
        primary("id"),
        _of_run(),
    )
    op.create_table(
        "rules", *_required(name=text, dropped=sa.Boolean, default_value=text), primary("name")
    )
    op.create_table(
        "contents",
        *_required(identifier=text, handle=text, digest=text),
        primary("identifier", "handle"),
    )


def _carry_over(connection: sa.Connection, tables: Any) -> None:
    """Every old run took place on the unknown machine."""
    runs, log = tables["runs"], tables["events"]
    series: dict[str, dict[str, Any]] = {}
    for run in connection.execute(sa.select(runs).order_by(runs.c.started_at)).all():
        query = sa.select(log.c.event).filter_by(run_id=run.id).order_by(log.c.position)
        events = list(map(Event.FromString, connection.scalars(query)))
        started = RunStarted(
            run_id=run.id,
            eval_id=run.eval_id,
            mode=_MODES.get(run.eval, eval_pb2.MODE_TIMED),
            started_at=moments.in_utc(run.started_at).isoformat(),
            tools=events[0].started.tools if events else [],
        )
        connection.execute(sa.update(runs).filter_by(id=run.id).values(mode=started.mode))
        recorder, standings, rows = Recorder(started), Standings(started), []
        for result in _old_results(connection, tables, run.id):
            of_series, row = recorder.rows_of(result)
            if series.setdefault(of_series["id"], of_series) is of_series:
                connection.execute(sa.insert(tables["series"]), of_series)
            rows.append(row)
            if Verdict(row["verdict"]).accuses:
                standings.accuse(result.tool)
        if rows:
            connection.execute(sa.insert(tables["results"]), rows)
        for event in events:
            standings.take(event)
        for row in recorder.participants():
            if events[-1].HasField("finished"):
                row |= standings.of(row["tool"], events[-1].finished)._asdict()
            connection.execute(sa.insert(tables["participants"]), row)
    if connection.scalar(sa.select(runs.c.id)):
        connection.execute(sa.insert(tables["machines"]), {"id": "", "description": b""})


def _old_results(connection: sa.Connection, tables: Any, run_id: str) -> list[Result]:
    old, benchmarks = tables["old_results"], tables["benchmarks"]
    query = sa.select(old, benchmarks.c.identifiers).join(benchmarks).where(old.c.run_id == run_id)
    return [
        Result(
            benchmark=BenchmarkCase(name=row.name, identifiers=encode_struct(row.identifiers)),
            tool=row.tool,
            verdict=Verdict(row.verdict).wire,
            message=row.message,
            nanoseconds=row.nanoseconds,
            timings=[Timing(name=name, nanoseconds=values) for name, values in row.timings.items()],
        )
        for row in connection.execute(query.order_by(old.c.id))
    ]
