"""The current schema. Every change to it needs a migration, and a new `REVISION`."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    DateTime,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
)

REVISION = "0001"

metadata = MetaData()

runs = Table(
    "runs",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("eval", Text, nullable=False),
    Column("eval_id", Text, nullable=False),
    Column("tools", JSON, nullable=False),
    # A serialized Struct.
    Column("options", LargeBinary, nullable=False),
    # In UTC.
    Column("started_at", DateTime, nullable=False, index=True),
    Column("outcome", Text),
)

events = Table(
    "events",
    metadata,
    Column("run_id", ForeignKey("runs.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    # A serialized Event.
    Column("event", LargeBinary, nullable=False),
)

benchmarks = Table(
    "benchmarks",
    metadata,
    # The digest of the identifiers. It only joins rows: queries match on the identifiers.
    Column("digest", String(64), primary_key=True),
    Column("identifiers", JSON, nullable=False),
)

results = Table(
    "results",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", ForeignKey("runs.id"), nullable=False, index=True),
    Column("benchmark", ForeignKey("benchmarks.digest"), nullable=False, index=True),
    # What the benchmark and the tool were called at the time.
    Column("name", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("tool_version", Text, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("nanoseconds", BigInteger, nullable=False),
    # Samples in nanoseconds, by name.
    Column("timings", JSON, nullable=False),
)

findings = Table(
    "findings",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run_id", ForeignKey("runs.id"), nullable=False, index=True),
    Column("finding_id", Text, nullable=False, index=True),
    Column("tool", Text, nullable=False),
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
