import hashlib
import json
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, text

from diffbench.history import bugs, overview, rules, series, tables
from diffbench.history.importing import import_run
from diffbench.history.store import Store
from diffbench.intermediary.launcher import local_bench
from diffbench.sdk.errors import BadInput
from diffbench.sdk.values import decode_struct
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.eval_pb2 import MODE_TIMED
from diffbench.v1.history_pb2 import SeriesFilter
from diffbench.v1.intermediary_pb2 import Event, RoundRecord
from history.made_up import add


@contextmanager
def restored(dump, path):
    """The path of a store that a release wrote, and a copy of it in memory."""
    with closing(sqlite3.connect(":memory:")) as old, closing(sqlite3.connect(path)) as file:
        old.executescript(Path(__file__).with_name(dump).read_text())
        old.backup(file)
        yield str(path), old


@pytest.fixture
def first(tmp_path):
    with restored("first_schema.sql", tmp_path / "db") as pair:
        yield pair


@pytest.fixture
def second(tmp_path):
    with restored("second_schema.sql", tmp_path / "db") as pair:
        yield pair


def test_the_migrations_build_the_declared_schema(store):
    with store.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_store_of_the_first_schema_opens_whole(first):
    path, old = first
    with ThreadPoolExecutor(3) as pool:
        store, *others = pool.map(Store, [path] * 3)
    runs = store.runs(10)[::-1]
    assert [run.eval for run in runs] == ["check", "fuzz", "hello", "hello"]
    assert [event for run in runs for event in store.events(run.id)] == [
        Event.FromString(event)
        for (event,) in old.execute("SELECT event FROM events ORDER BY rowid")
    ]
    query = """SELECT name, tool, tool_version, verdict, message, nanoseconds, timings, identifiers
        FROM results JOIN benchmarks ON digest = benchmark ORDER BY id"""
    expected = [(*row[:-2], *map(json.loads, row[-2:])) for row in old.execute(query)]
    assert len(expected) == 10
    assert expected == [
        (
            *(r.benchmark.name, r.tool, r.tool_version, Verdict.from_wire(r.verdict), r.message),
            r.nanoseconds,
            {timing.name: list(timing.nanoseconds) for timing in r.timings},
            decode_struct(r.benchmark.identifiers),
        )
        for run in runs
        for r in store.results(run.id)
    ]
    (bug,) = bugs.bugs(store)
    assert (bug.finding.title, bug.count, bug.status) == ("Relu: wrong values", 3, "seen")
    assert {*store.artifacts(bug.artifacts).values()} == {
        content for (content,) in old.execute("SELECT content FROM artifacts")
    }
    assert [
        (
            c.latest.eval,
            c.latest.tool.partition(":")[0],
            c.latest.outcome,
            bool(c.times),
        )
        for c in overview.grid(store, "")
    ] == [
        ("check", "onnxruntime", "success", False),
        ("check", "planted", "invalid", False),
        ("fuzz", "planted", "invalid", False),
        ("hello", "manual", "success", True),
        ("hello", "onnxruntime", "undefined", False),
    ]
    with store.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    for opened in (store, *others):
        opened.close()


@pytest.mark.parametrize(
    ("table", "columns", "digest"),
    [
        ("runs", "id, mode, label, machine", "f20884958c7b"),
        (
            "participants",
            "run_id, position, machine, eval_id, tool_key, at, tool, outcome, failure",
            "4c1bde98dd3b",
        ),
        ("series", "id, workload_key, tool_key, machine, eval_id", "22482ed15045"),
        ("results", "*", "af3f7dcaec75"),
    ],
)
def test_the_second_migration_makes_the_rows_that_its_release_made(first, table, columns, digest):
    """If a change to Recorder or Standings fails this, copy their old code into the migration."""
    Store(first[0]).close()
    with closing(sqlite3.connect(first[0])) as database:
        rows = database.execute(f"SELECT {columns} FROM {table} ORDER BY rowid").fetchall()
    assert hashlib.sha256(repr(rows).encode()).hexdigest()[:12] == digest


def test_a_store_of_the_second_schema_opens_whole(second):
    path, old = second
    with closing(Store(path)) as store:
        runs = [run_id for (run_id,) in old.execute("SELECT id FROM runs ORDER BY rowid")]
        assert [event for run_id in runs for event in store.events(run_id)] == [
            Event.FromString(event)
            for (event,) in old.execute("SELECT event FROM events ORDER BY rowid")
        ]
        assert [
            (result.benchmark.name, RoundRecord(timings=result.timings).SerializeToString())
            for run_id in runs
            for result in store.results(run_id)
        ] == old.execute("SELECT name, samples FROM results ORDER BY id").fetchall()
        (bug,) = bugs.bugs(store)
        assert bug.versions == {"1.0": "seen", "1.1": "fixed"}
        assert store.artifacts(bug.artifacts) == {"report.md": b"# Relu"}
        assert [(r.name, r.default_value) for r in rules.list_rules(store)] == [("batch", "1")]


def test_todays_runs_continue_the_series_of_the_second_schema(second, monkeypatch):
    path, old = second
    monkeypatch.setenv("DIFFBENCH_MACHINE", "box")
    with local_bench(["hello", "latency"], ["manual", "onnxruntime"], database=path) as client:
        client.run("hello", ["manual"]).wait()
        brief = {"match": "mlp", "trials": 1, "min_seconds": 0.0}
        client.run("latency", ["onnxruntime"], brief).wait()
        ids = [one.id for one in client.series().series]
        assert sorted(ids) == [key for (key,) in old.execute("SELECT id FROM series ORDER BY id")]
        assert [len(line.points) for line in client.timelines(ids)] == [1] + [2] * 9


def test_only_its_user_can_enter_the_default_stores_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    Store("").close()
    assert (tmp_path / "diffbench").stat().st_mode & 0o777 == 0o700


def test_old_results_have_an_unknown_machine_and_their_series_can_go_on(first):
    with closing(Store(first[0])) as store:
        old = next(run for run in store.runs(10) if run.tools == ["manual"])
        events = store.events(old.id)
        started = events[0].started
        started.run_id, started.started_at = "", "2100-01-01"
        started.eval_id, started.mode = "cb85feb5-7299-45dd-b297-08a817e50086", MODE_TIMED
        import_run(store, events, store.results(old.id))
        found = series.search(store, SeriesFilter(eval="hello", machine="unknown")).series
        lines = series.timelines(store, [one.id for one in found])
        assert [len(line.points) for line in lines] == [2] * 8


def test_a_migration_that_fails_leaves_the_store_as_it_was(first):
    path, _ = first
    with closing(sqlite3.connect(path)) as database:
        database.executescript("CREATE TABLE contents (mine)")
        before = list(database.iterdump())
        with pytest.raises(BadInput, match="already exists"):
            Store(path)
        assert list(database.iterdump()) == before


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("UPDATE alembic_version SET version_num = '9999'", "schema 9999.*upgrade diffbench"),
        ("DROP TABLE alembic_version", "another program's database"),
    ],
)
def test_a_database_that_is_not_ours_to_write_is_left_alone(store, location, statement, reason):
    def contents():
        with store.reading() as connection:
            names = inspect(connection).get_table_names()
            return {name: connection.execute(text(f"SELECT * FROM {name}")).all() for name in names}

    add(store, 0)
    with store.writing() as connection:
        connection.execute(text(statement))
    before = contents()
    with pytest.raises(BadInput, match=reason):
        Store(location)
    assert contents() == before


def test_another_programs_file_keeps_its_bytes(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "theirs.db")) as database:
        database.executescript("CREATE TABLE notes (text)")
    (notes := tmp_path / "notes.txt").write_text("notes, not a database" * 20)
    for file, reason in [(path, "another program's database"), (notes, "not a database")]:
        before = file.read_bytes()
        with pytest.raises(BadInput, match=reason):
            Store(str(file))
        assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("mysql://user:hunter2@/db", "must be a SQLite file or PostgreSQL"),
        ("postgresql:/user:hunter2@/db", "malformed"),
        ("postgresql://user:p@hunter2@/db?host={}", "%40"),
        ("postgresql://user:hunter2@/db?host={}", "cannot open the store db: connection"),
        ("postgres:///db?host={}&password=hunter2", "cannot open the store db: connection"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(tmp_path, url, reason):
    with pytest.raises(BadInput, match=reason) as refusal:
        Store(url.format(tmp_path))
    assert "hunter2" not in str(refusal.value)


def test_a_missing_driver_names_its_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(BadInput, match=r"pip install 'diffbench\[postgres\]'"):
        Store(f"postgresql:///db?host={tmp_path}")
