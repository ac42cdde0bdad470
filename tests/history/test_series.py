import pytest
from sqlalchemy import select

from diffbench.history import overview, rules, series, tables
from diffbench.sdk.errors import BadInput
from diffbench.v1.history_pb2 import IdentifierRule, SeriesFilter
from diffbench.v1.tool_pb2 import Timing
from history.made_up import add, case, failed_round, jitter, result, tool


def listed(store, text="", **filters):
    return series.search(store, SeriesFilter(text=text, **filters)).series


def names(store, text="", **filters):
    return [one.latest.name for one in listed(store, text, **filters)]


def only_timeline(store, metric=""):
    (one,) = listed(store)
    return series.timelines(store, [one.id], metric)[0]


def rows_of(store):
    with store.reading() as connection:
        return {
            (table.name, repr(row))
            for table in tables.metadata.tables.values()
            for row in connection.execute(select(table))
        }


def test_a_rename_then_a_new_identifier_then_a_dropped_one_leave_one_series(store):
    def t5(name, **identifiers):
        return result(case(name, "t5-uuid", **identifiers))

    old_rows = set()

    def assert_unbroken(name, days):
        line = only_timeline(store)
        assert line.series.latest.name == name
        assert [point.started_at.day - 1 for point in line.points] == list(range(days))
        assert series.timelines(store, [first_id])[0] == line
        assert old_rows <= rows_of(store)
        old_rows.update(rows_of(store))
        return line

    add(store, 0, t5("T5_LARGE", layout="nchw"))
    first_id = listed(store)[0].id
    assert_unbroken("T5_LARGE", 1)

    add(store, 1, t5("T5_LARGE_SEQLEN256", layout="nchw"))
    line = assert_unbroken("T5_LARGE_SEQLEN256", 2)
    assert line.points[0].name == "T5_LARGE"

    rules.set_rule(store, IdentifierRule(name="batch", default_value="1"))
    assert assert_unbroken("T5_LARGE_SEQLEN256", 2).identifiers["batch"] == "1"
    add(store, 2, t5("T5_LARGE_SEQLEN256", layout="nchw", batch=1))
    assert assert_unbroken("T5_LARGE_SEQLEN256", 3).series.id == first_id

    rules.set_rule(store, IdentifierRule(name="layout", dropped=True))
    add(store, 3, t5("T5", batch=1))
    assert "layout" not in assert_unbroken("T5", 4).identifiers

    add(store, 4, t5("T5 in batches", batch=8))
    assert names(store) == ["T5", "T5 in batches"]


def test_a_rule_can_name_a_part_and_can_be_undone(store):
    for day, threads in enumerate([2, 4]):
        add(store, day, result("a"), tools=[tool(threads=threads)])
    before, (machine,) = listed(store), store.machines()
    done = rules.set_rule(store, IdentifierRule(name="tool_id.threads", dropped=True))
    assert (done.series_before, done.series_after) == (2, 1)
    assert len(only_timeline(store).points) == 2
    assert [cell.verdicts for cell in overview.grid(store, machine)] == [{"ok": 1}]
    rules.set_rule(store, done.previous)
    assert (listed(store), rules.list_rules(store)) == (before, [])
    with pytest.raises(BadInput, match=r"did you mean tool_id\.threads"):
        rules.set_rule(store, IdentifierRule(name="threads", dropped=True))


def test_machines_and_settings_split_a_series_and_versions_do_not(store):
    add(store, 0, result("a"))
    add(store, 1, result("a", tool="ort:python=new"), tools=[tool("ort:python=new", "2.0")])
    assert [point.version for point in only_timeline(store).points] == ["1.0", "2.0"]
    add(store, 2, result("a"), machine="laptop")
    add(store, 3, result("a"), tools=[tool(threads=8)])
    assert (len(listed(store)), len(listed(store, machine="laptop"))) == (3, 1)
    assert [machine.name for machine in store.machines().values()] == ["box", "laptop"]
    with pytest.raises(BadInput, match="no machine 'lap'; it has box, laptop"):
        listed(store, machine="lap")


def test_the_newest_name_goes_by_the_runs_date_and_not_by_its_arrival(store):
    add(store, 5, result(case("new", "m")))
    add(store, 1, result(case("old", "m")))
    assert names(store) == ["new"]


def test_only_faultless_points_of_timed_runs_have_times(store):
    add(store, 0, result("a", 3), result("a", 2), result("a", 7, peak_memory_bytes=4096))
    add(store, 1, result("a", "wrong-result", message="off by one"), result("a", 5))
    add(store, 2, result("a"), mode="check")
    trials, mixed, checked = only_timeline(store).points
    assert (trials.metrics["run"].median, trials.metrics["run"].trials) == (2e6, 3)
    assert trials.metrics["peak_memory"].median == 4096
    assert (mixed.verdict, mixed.message, mixed.metrics) == ("wrong-result", "off by one", {})
    assert (checked.verdict, checked.metrics) == ("ok", {})


def test_a_change_point_is_placed_among_all_points(store):
    for day in range(24):
        milliseconds = jitter(10 if day < 14 else 13, day)
        add(store, day, result("a", "crash" if day in (2, 3, 4) else milliseconds))
    line = only_timeline(store)
    assert (line.trend, line.changes) == ("changed", {14: pytest.approx(1.3, rel=0.02)})
    with pytest.raises(BadInput, match="no result here has the metric 'rnu'; they have run"):
        only_timeline(store, "rnu")


@pytest.mark.parametrize(
    ("timings", "metric"),
    [(["prepare", "evaluate"], "evaluate"), (["compile", "run"], "run"), ([], "round")],
)
def test_the_timing_that_stands_for_a_series(store, timings, metric):
    timings = [Timing(name=name, nanoseconds=[5]) for name in timings]
    add(store, 0, result("a", timings=timings, nanoseconds=9, peak_memory_bytes=1))
    assert listed(store)[0].latest.metric == metric


def test_search_takes_words_as_text_and_pages_in_natural_order(store):
    texts = ["n=10", "n=9", "100%", "a_b", "axb", "ÉTÉ", "'; DROP TABLE runs; --"]
    add(store, 0, *map(result, texts))
    add(store, 1, result("lse", tool="jax:x=1"), eval="old", eval_id="e", tools=[tool("jax:x=1")])
    add(store, 2, result("lse", tool="jax:x=1"), eval="new", eval_id="e", tools=[tool("jax:x=1")])
    for text, expected in [("%", "100%"), ("a_b", "a_b"), ("été ORT", "ÉTÉ"), ("'", texts[-1])]:
        assert names(store, text) == [expected]
    assert names(store, "n=") == ["n=9", "n=10"]
    assert names(store, eval="old") == names(store, tool="jax") == ["lse"]
    assert names(store, listed(store, "axb")[0].id) == ["axb"]
    page = series.search(store, SeriesFilter(), limit=3, offset=2)
    assert (page.series, page.total) == (listed(store)[2:5], 8)


def test_the_grid_has_each_tools_latest_outcome_and_its_speed_beside_the_others(store):
    def times(name, **milliseconds):
        return [result(benchmark, time, name) for benchmark, time in milliseconds.items()]

    add(store, 0, *times("ort", a=50, b=50))
    add(store, 1, *times("ort", a=1, b=8, alone=100))
    timeout = failed_round("timeout", "no answer in 5 s", "tvm")
    tools = [tool("tvm"), tool("ov")]
    add(store, 2, *times("tvm", a=4, b=2), tools=tools, events=[timeout], outcome="timeout")
    add(store, 3, *times("ort", a=0.01), machine="elsewhere")
    add(store, 4, eval="fuzz", mode="campaign")
    machine = next(iter(store.machines()))
    fuzz, ort, ov, tvm = overview.grid(store, machine)
    assert (fuzz.latest.eval, fuzz.verdicts, fuzz.times) == ("fuzz", {}, {})
    assert {ort.times[key] / time for key, time in tvm.times.items()} == {1 / 4, 8 / 2}
    assert (ort.verdicts, ort.latest.outcome) == ({"ok": 3}, "success")
    assert (tvm.latest.outcome, tvm.latest.failure) == ("timeout", "run big: no answer in 5 s")
    assert (ov.latest.outcome, ov.latest.failure) == ("interrupt", "")


def test_a_workloads_parameters_are_the_counts_that_vary(store):
    def gmm(d, k):
        return case(f"d={d},k={k}", "gmm", input_id={"d": d, "k": k, "n": 1000, "seed": d})

    results = [result(gmm(*sizes), tool=t) for sizes in [(10, 5), (2, 25)] for t in ("ort", "tvm")]
    add(store, 0, *results, result("plain"), tools=[tool(), tool("tvm")])
    found = overview.workloads(store, "latency", *store.machines())
    assert [(w.name, w.parameters, len(w.series)) for w in found] == [
        ("d=2,k=25", {"d": 2, "k": 25}, 2),
        ("d=10,k=5", {"d": 10, "k": 5}, 2),
        ("plain", {}, 1),
    ]
