"""The current schema. Every change to it needs a migration, and a new `REVISION`.

Rows of `series` and `results` are only ever added. Columns named `at` hold the start of the run in
microseconds since 1970, so that one index puts a series in order.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
)

REVISION = "0002"

metadata = MetaData()


class AnyText(TypeDecorator[str]):
    """PostgreSQL refuses NUL, so both databases get the symbol that stands for it."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\N{SYMBOL FOR NULL}")


machines = Table(
    "machines",
    metadata,
    # Empty for the unknown machine.
    Column("id", String(16), primary_key=True),
    # A serialized Machine.
    Column("description", LargeBinary, nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("eval", AnyText, nullable=False),
    Column("eval_id", AnyText, nullable=False),
    Column("tools", JSON, nullable=False),
    # A serialized Struct.
    Column("options", LargeBinary, nullable=False),
    # In UTC.
    Column("started_at", DateTime, nullable=False, index=True),
    Column("outcome", Text),
    # A number of the protocol's Mode.
    Column("mode", Integer, nullable=False, server_default="1"),
    Column("label", AnyText, nullable=False, server_default=""),
    Column("machine", String(16), nullable=False, server_default=""),
    Column("counters", JSON),
    Column("counted_at", DateTime),
    Index("ix_runs_machine", "machine", "started_at"),
)

participants = Table(
    "participants",
    metadata,
    Column("run_id", ForeignKey("runs.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("machine", String(16), nullable=False),
    Column("eval_id", AnyText, nullable=False),
    Column("tool_key", String(16), nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("tool", AnyText, nullable=False),
    Column("tool_version", AnyText, nullable=False),
    # The tool's share of each result's.
    Column("identifiers", JSON, nullable=False),
    # The run's, as far as it concerns this tool.
    Column("outcome", Text),
    # Why results may be missing: a failure that no result records.
    Column("failure", AnyText, nullable=False),
    Index("ix_participants_latest", "machine", "eval_id", "tool_key", "at"),
)

events = Table(
    "events",
    metadata,
    Column("run_id", ForeignKey("runs.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    # A serialized Event.
    Column("event", LargeBinary, nullable=False),
)

# As reported. Identifier rules may join several of these into the one series that users see.
series = Table(
    "series",
    metadata,
    # The first three are the fields of `Keys`.
    Column("id", String(16), primary_key=True),
    Column("workload_key", String(16), nullable=False),
    Column("tool_key", String(16), nullable=False),
    Column("machine", String(16), nullable=False),
    Column("eval_id", AnyText, nullable=False),
    Column("identifiers", JSON, nullable=False),
)

results = Table(
    "results",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", ForeignKey("runs.id"), nullable=False, index=True),
    Column("series_id", ForeignKey("series.id"), nullable=False),
    Column("at", BigInteger, nullable=False),
    # What the benchmark and the tool were called at the time.
    Column("name", AnyText, nullable=False),
    Column("tool", AnyText, nullable=False),
    Column("tool_version", AnyText, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("message", AnyText, nullable=False),
    Column("nanoseconds", BigInteger, nullable=False),
    Column("peak_memory_bytes", BigInteger, nullable=False),
    # By metric: count, median, first and third quartile.
    Column("summaries", JSON, nullable=False),
    # A serialized RoundRecord with only its timings. Last, since SQLite reads a row from its start.
    Column("samples", LargeBinary, nullable=False),
    Index("ix_results_series", "series_id", "at"),
)

findings = Table(
    "findings",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", ForeignKey("runs.id"), nullable=False, index=True),
    Column("finding_id", AnyText, nullable=False, index=True),
    Column("tool", AnyText, nullable=False),
    # A serialized Finding, without its artifacts.
    Column("finding", LargeBinary, nullable=False),
    # The digest of each, by path.
    Column("artifacts", JSON, nullable=False),
)

artifacts = Table(
    "artifacts",
    metadata,
    Column("digest", String(64), primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

replays = Table(
    "replays",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", ForeignKey("runs.id"), nullable=False),
    Column("finding_id", AnyText, nullable=False),
    Column("tool", AnyText, nullable=False),
    Column("tool_version", AnyText, nullable=False),
    Column("verdict", Text, nullable=False),
)

rules = Table(
    "rules",
    metadata,
    Column("name", AnyText, primary_key=True),
    Column("dropped", Boolean, nullable=False),
    Column("default_value", AnyText, nullable=False),
)

contents = Table(
    "contents",
    metadata,
    Column("identifier", AnyText, primary_key=True),
    # The identifier's value if that is a short string, and else a digest of it.
    Column("handle", AnyText, primary_key=True),
    Column("digest", AnyText, nullable=False),
)
