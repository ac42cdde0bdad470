import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from diffbench.history import tables
from diffbench.history.database import open_database
from diffbench.history.store import Result, Store
from diffbench.sdk.errors import BadInput
from diffbench.sdk.identity import benchmark_case
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.intermediary_pb2 import Event, RunStarted
from diffbench.v1.result_pb2 import Finding
from diffbench.v1.value_pb2 import Struct


@pytest.fixture
def path(tmp_path):
    return tmp_path / "résultats 100%.db"


def add_run(path, run_id, name):
    with closing(Store(str(path))) as store:
        store.add_run(RunStarted(run_id=run_id, eval="e"), "id", Struct())
        case = benchmark_case(name, model_id="m", input_id={"n": 1}, expected_output_id="o")
        store.add_events(run_id, 1, [Event()], Result(benchmark=case, verdict=Verdict.OK.wire))


def test_the_migrations_build_the_declared_schema(path):
    with open_database(str(path)).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_results_are_keyed_by_identifiers_and_not_by_name(path):
    add_run(path, "a", "old name")
    add_run(path, "b", "'); DROP TABLE runs; --")
    with closing(sqlite3.connect(path)) as database:
        counts = database.execute("SELECT count(*), count(DISTINCT benchmark) FROM results")
        assert counts.fetchone() == (2, 1)
    assert Store(str(path)).results("b")[0].benchmark.name == "'); DROP TABLE runs; --"


def test_writers_that_start_together_lose_nothing(path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda run_id: add_run(path, run_id, "n"), "abcd"))
    assert sorted(run.id for run in Store(str(path)).runs(10)) == list("abcd")


def test_a_finding_comes_back_whole(path):
    add_run(path, "a", "n")
    store, finding = Store(str(path)), Finding(id="f", count=1, artifacts={"repro.py": b"pass"})
    store.add_events("a", 2, [Event(finding=finding)], None)
    assert store.findings("a", with_artifacts=True) == [finding]
    assert not store.events("a")[-1].finding.artifacts


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("UPDATE alembic_version SET version_num = '9999'", "upgrade diffbench"),
        ("DROP TABLE alembic_version", "another program's database"),
    ],
)
def test_a_database_that_is_not_ours_to_write_is_left_alone(path, script, reason):
    add_run(path, "a", "n")
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    before = path.read_bytes()
    with pytest.raises(BadInput, match=reason):
        Store(str(path))
    assert path.read_bytes() == before


def test_other_bad_stores_are_named(path):
    path.write_text("notes, not a database" * 20)
    with pytest.raises(BadInput, match="not a database"):
        Store(str(path))
    with pytest.raises(BadInput, match="must be a SQLite file") as refusal:
        Store("mysql://user:hunter2@localhost/db")
    assert "hunter2" not in str(refusal.value)
