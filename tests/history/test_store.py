import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from diffbench.history import bugs, rules, series
from diffbench.history.importing import import_run
from diffbench.history.store import Store
from diffbench.sdk.errors import BadInput, NotFound
from diffbench.v1.history_pb2 import SeriesFilter
from diffbench.v1.intermediary_pb2 import Event
from diffbench.v1.result_pb2 import Finding
from diffbench.v1.tool_pb2 import Timing
from diffbench.v1.value_pb2 import Struct
from history.made_up import add, case, result, run, tool


def begin(store, run_id="a" * 32, **started):
    """A run that is still in progress."""
    events, _ = run(0, run_id=run_id, **started)
    return store.add_run(events[0].started, Struct())


def with_bytes(name, model, digest):
    benchmark = case(name, model)
    benchmark.contents["model_id"] = digest
    return benchmark


def test_a_result_keeps_every_sample_and_what_it_was_measured_on(store):
    timings = [
        Timing(name="run", nanoseconds=range(200_000, 0, -1)),
        Timing(name="compile", nanoseconds=[2**62]),
    ]
    measured = result("a", timings=timings, peak_memory_bytes=2**40)
    run_id = add(store, 0, measured, label="abc123", tools=[tool(version="1.32")])
    (stored,) = store.results(run_id[:6])
    assert list(stored.timings) == timings
    assert (stored.tool_version, stored.peak_memory_bytes) == ("1.32", 2**40)
    (listed,) = store.runs(10)
    assert (listed.label, listed.machine.name) == ("abc123", "box")
    assert listed.started_at == "2026-01-01T00:00:00+00:00"


def test_a_nul_in_any_text_loses_nothing(store):
    text = "a\0b" + "é" * 5000
    finding = Event(finding=Finding(id="f\0", tool=text, title=text))
    wrong = result(case(text, "m\0"), "error", text, message=text)
    tools = [tool(text, text)]
    run_id = add(store, 0, wrong, tools=tools, label=text, eval="e\0", events=[finding])
    (stored,) = store.results(run_id)
    assert stored.message == stored.benchmark.name == text.replace("\0", "␀")
    assert stored.benchmark.identifiers.fields["model_id"].string_value == "m\0"
    assert bugs.bugs(store)[0].finding.title == text
    assert series.search(store, SeriesFilter(eval="e\0")).total == 1
    with pytest.raises(NotFound):
        store.results("\0")


def test_a_finding_comes_back_whole(store):
    finding = Finding(id="f", count=1, artifacts={"repro.py": b"pass", "same.py": b"pass"})
    run_id = add(store, 0, events=[Event(finding=finding)])
    assert store.findings(run_id, with_artifacts=True) == [finding]
    assert not store.events(run_id)[1].finding.artifacts


def test_an_import_happens_once(store):
    first, again = (import_run(store, *run(0, result("a"))) for _ in range(2))
    assert (first.created, again.created, again.run_id) == (True, False, first.run_id)
    assert len(store.results(first.run_id)) == 1
    assert import_run(store, *run(0, result("a", 11))).created


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda events, results: events.pop(), "to one `finished`"),
        (lambda events, results: events[0].started.ClearField("eval_id"), "lacks eval_id"),
        (lambda events, results: events[0].started.tools.append(tool()), "same label"),
        (lambda events, results: setattr(events[0].started, "started_at", "May"), "not a date"),
        (lambda events, results: setattr(events[0].started, "run_id", "x"), "32 hex digits"),
        (lambda events, results: setattr(results[1], "tool", "other"), "a tool of the run"),
        (lambda events, results: results[1].ClearField("verdict"), "needs a verdict"),
        (lambda _, results: results[1].benchmark.CopyFrom(case("b", b"m")), "strings and numbers"),
    ],
)
def test_a_bad_import_stores_nothing(tmp_path, spoil, reason):
    events, results = run(0, result("a"), result("b"))
    spoil(events, results)
    with closing(Store(str(tmp_path / "db"))) as store:
        with pytest.raises(BadInput, match=reason):
            import_run(store, events, results)
        assert (store.runs(1), store.machines()) == ([], {})


def test_other_bytes_under_an_old_id_are_refused_until_they_are_accepted(store):
    # With no result, it binds nothing.
    add(store, 0, result("other"), cases=[with_bytes("bert", "bert-uuid", "mistyped")])
    bert = with_bytes("bert, renamed", "bert-uuid", "aa")
    add(store, 1, result(bert), cases=[bert])
    changed = [with_bytes("gpt", "gpt-uuid", "cc"), with_bytes("bert", "bert-uuid", "bb")]
    reason = r"case 'bert'.* model_id bert-uuid .*new ID.* identifiers accept bert-uuid$"
    with pytest.raises(BadInput, match=reason):
        begin(store, cases=changed)
    assert len(store.runs(10)) == 2
    with pytest.raises(NotFound, match="no bytes behind 'gpt-uuid'"):
        rules.accept_contents(store, ["bert-uuid", "gpt-uuid"])
    rules.accept_contents(store, ["bert-uuid"])
    overtaken = begin(store, cases=[bert])
    add(store, 2, *map(result, changed), cases=changed)
    with pytest.raises(BadInput, match="bytes behind model_id bert-uuid"):
        store.add_events(overtaken, [Event()], result(bert))
    with pytest.raises(BadInput, match=reason):
        add(store, 3, cases=[with_bytes("bert", "bert-uuid", "aa")])


def test_a_reader_does_not_wait_for_a_writer_and_sees_none_of_its_work(store, location):
    recorder = begin(store)
    store.add_events(recorder, [Event()], result("committed"))

    def open_and_read():
        with closing(Store(location)) as other:
            return [one.latest.name for one in series.search(other, SeriesFilter()).series]

    with ThreadPoolExecutor(1) as reader, store.writing() as connection:
        recorder.add(connection, [Event()], [result("pending")])
        assert reader.submit(open_and_read).result(timeout=20) == ["committed"]


def test_writers_that_open_a_new_store_together_lose_nothing(location):
    gate = threading.Barrier(4)

    def write(digit):
        gate.wait()
        with closing(Store(location)) as store:
            recorder = begin(store, digit * 32, cases=[with_bytes("a", "m", "aa")])
            for number in range(25):
                store.add_events(recorder, [Event()], result(f"case {number}"))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "1234"))
    with closing(Store(location)) as store:
        assert [len(store.results(digit)) for digit in "1234"] == [25] * 4
        assert series.search(store, SeriesFilter()).total == 25


def test_counters_show_while_a_run_is_unfinished(store):
    add(store, 0)
    store.set_counters(begin(store), {"models": 7, "share": float("nan")})
    (unfinished,) = store.runs(10, unfinished=True)
    assert (unfinished.id, unfinished.counters) == ("a" * 32, {"models": 7})
    assert unfinished.counted_at


def test_a_run_outlives_a_restart_of_the_server(postgres):
    with closing(Store(postgres.new_store())) as store:
        recorder = begin(store)
        postgres.control("restart")
        store.add_events(recorder, [Event()], result("a"))
        assert len(store.results("a")) == 1
