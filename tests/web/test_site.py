"""What needs no browser."""

import asyncio
import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import onnx
import pytest

from diffbench.evals.conformance import _collect
from diffbench.history import series
from diffbench.history.store import Store
from diffbench.intermediary import journal
from diffbench.v1.history_pb2 import SeriesFilter
from diffbench.v1.intermediary_pb2 import Event
from diffbench.v1.result_pb2 import Finding
from diffbench.v1.value_pb2 import Struct
from diffbench.web import site, timeline
from diffbench.web.charts import LogAxis
from diffbench.web.diagram import diagram
from diffbench.web.operators import EXPANDED, operator_of
from diffbench.web.pages import changes
from diffbench.web.paths import slug
from diffbench.web.visit import Reader
from history.conftest import postgres  # noqa: F401
from history.made_up import add, case, result, run, tool
from web import showcase

WRITTEN_AT = re.compile(rb"was written at [^<]*")


@pytest.fixture
def store(tmp_path):
    with closing(Store(str(tmp_path / "store.db"))) as store:
        yield store


def text(store, path, seconds_later=0):
    reader = Reader(store)
    reader.now += timedelta(seconds=seconds_later)
    return site.get(reader, path, is_served=True).content.decode()


def test_postgresql_gives_the_same_report_and_no_password(postgres, written):  # noqa: F811
    with closing(Store(postgres.new_store().replace("@", ":hunter2@"))) as store:
        showcase.fill(store)
        files = dict(site.report(store))
    assert not any(b"hunter2" in content for content in files.values())
    assert len(files) > 150
    for path, content in files.items():
        ours, sqlites = (WRITTEN_AT.sub(b"", x) for x in (content, (written / path).read_bytes()))
        assert ours == sqlites, path


def test_a_report_names_no_home_folder_and_no_secret(store):
    label, command = "ort:python=/home/someone/python", "/home/someone/eval --token hunter2"
    said = 'File "/home/someone/ort.py", line 1'
    files = {"report.md": f"## Actual\n\n```\n{said}\n```".encode()}
    found = [Event(finding=Finding(id="abc", tool=label, artifacts=files))]
    failed = result("a", "error", label, said)
    add(store, 0, failed, events=found, tools=[tool(label)], eval=command)
    report = b"".join(path.encode() + content for path, content in site.report(store))
    assert b"someone" not in report and b"hunter2" not in report
    assert b"ort:python=~/python" in report and b"~/ort.py" in report


def test_a_run_is_alive_for_as_long_as_its_process_is(store, monkeypatch):
    monkeypatch.setattr(journal, "_PULSE_SECONDS", 0.01)
    started = run(0)[0][0].started
    started.run_id = "a" * 32

    async def live_in_silence(writer):
        await journal.Journal(store, writer).start(started, Struct())
        while not store.runs(1)[0].counted_at:
            await asyncio.sleep(0.01)

    with ThreadPoolExecutor(1) as writer:
        asyncio.run(asyncio.wait_for(live_in_silence(writer), 30))
    for path in ("runs.html", f"runs/{started.run_id}.html"):
        alive, dead = text(store, path), text(store, path, seconds_later=90)
        assert "running" in alive and 'content="3"' in alive and "abandoned" not in alive
        assert "abandoned" in dead and 'content="3"' not in dead and "running" not in dead
    assert not any(b"refresh" in content for _, content in site.report(store))


def test_runs_with_no_record_of_their_machine_have_pages_too(store):
    add(store, 0, result("a"), machine="")
    add(store, 0, result("test_abs"), machine="", eval="conformance", mode="check")
    files = dict(site.report(store))
    for path in (f"evals/{slug('')}/latency.html", f"operators/{slug('')}/{slug('Abs')}.html"):
        assert b"Machine: unknown" in files[path]


def test_the_grid_says_which_times_are_unvalidated(store):
    add(store, 0, result("a", "undecided"))
    assert "? unvalidated<small>no rival" in text(store, "index.html")
    add(store, 1, result("a", 20, "tvm"), tools=[tool("tvm")])
    for path in ("index.html", f"evals/{slug(next(iter(store.machines())))}/latency.html"):
        page = text(store, path)
        assert "slower" in page and page.count("unvalidated") == 1


def test_a_report_outlasts_what_is_stored_while_it_is_written(store):
    add(store, 0, result("a"), machine="old")
    add(store, 1, result("a"))
    files = site.report(store)
    next(files)
    found = [Event(finding=Finding(id="abc", tool="ort"))]
    add(store, 2, result("b"), events=found, eval="other", machine="old")
    add(store, 3, result("a"), machine="new")
    assert sum(path.startswith("runs/") for path, _ in files) == 4


def test_the_front_page_does_not_wait_for_a_long_comparison(store, monkeypatch):
    real, gate = changes.compare, threading.Event()
    monkeypatch.setattr(changes, "compare", lambda *args: gate.wait(30) and real(*args))
    add(store, 0, result("a"))
    add(store, 1, result("a", "crash"))
    waiting = text(store, "index.html")
    assert "Comparing" in waiting and 'http-equiv="refresh"' in waiting
    gate.set()
    assert "broken: 1" in text(store, "changes.html")
    assert "broken: 1" in text(store, "index.html")
    add(store, 2, result("a"))
    assert "fixed: 1" in text(store, "changes.html")


@pytest.mark.parametrize(
    ("names", "sizes"),
    [
        (["n=2500", "n=5000"], ["2,500", "5,000"]),
        (["2_5_1000", "10_5_1000"], ["10,000", "50,000"]),
        (["hand1_t26_c100", "hand2_t26_c192"], ["2,600", "4,992"]),
        (["w=0.5", "w=1.5"], []),
        (["3fa2b1c9", "77a2b1c4"], []),
    ],
)
def test_gradbenchs_descriptions_give_sizes(store, names, sizes):
    results = (result(case(f"gmm f {n}", "f", input_id={"description": n})) for n in names)
    add(store, 0, *results, eval="gmm")
    page = text(store, f"evals/{slug(next(iter(store.machines())))}/gmm.html")
    assert re.findall(r'roomy muted">([\d,]+)<', page) == sizes
    assert ("<figure>" in page) == bool(sizes)


def test_a_long_series_draws_few_points_and_loses_no_outlier(store):
    add(store, 0, result("a", 10), result("b", 90))
    found = series.search(store, SeriesFilter()).series
    (line,) = series.timelines(store, [found[0].id])
    line.points = [found[index == 4321].latest for index in range(10_000)]
    chart = timeline.chart(line)
    places = [tuple(map(float, pair.split(","))) for pair in chart.line.split()]
    assert len(places) <= 600 and not chart.dots
    assert [round(x) for x, y in places if y < 50] == [43]


@pytest.mark.parametrize("low", [1, 7.3, 999, 1e9])
@pytest.mark.parametrize("factor", [1, 1.01, 2, 6.3, 7, 9, 40, 300, 1e4, 1e15])
def test_an_axis_has_a_few_ticks_whatever_its_range(low, factor):
    axis = LogAxis([low, low * factor], str)
    assert 2 <= len(axis.ticks) <= 6
    assert all(0 <= tick.at <= 100 for tick in axis.ticks)
    assert 0 < axis.place(low) <= axis.place(low * factor) < 100


def test_a_diagram_has_every_edge_and_no_overlap():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 18]>
        norm (float[2, 4] x, float[4] unused) => (float[2, 4] y, float[2, 1] mean)
        <float two = {2}, int64[1] axes = {-1}> {
            mean = ReduceMean(x, axes)
            centred = Sub(x, mean)
            squares = Pow(centred, two)
            variance = ReduceMean<keepdims = 1>(squares, axes)
            dead = Mul(x, x)
            y = Div(centred, variance)
        }"""
    )
    drawn = diagram(model.SerializeToString())
    assert len(drawn.boxes) == 3 + 6 + 2
    assert sum(has_arrow for _, has_arrow in drawn.edges) == 6 * 2 + 2
    assert ["ReduceMean", "keepdims=1"] in [box.lines for box in drawn.boxes]
    assert ["axes", "int64[1]", "-1"] in [box.lines for box in drawn.boxes]
    for a, b in itertools.combinations(drawn.boxes, 2):
        assert a.row != b.row or abs(a.x - b.x) > (a.width + b.width) / 2
    assert all(box.width / 2 < box.x < drawn.width - box.width / 2 for box in drawn.boxes)


def test_each_conformance_case_is_filed_under_an_operator_that_it_holds():
    for one in _collect():
        operators = {node.op_type for node in one.model.graph.node}
        assert operator_of(one.name) in ({EXPANDED} if "_expanded" in one.name else operators)


def test_names_that_differ_get_slugs_that_differ_in_more_than_case():
    names = ["lse", "LSE", "l/s/e", "l.s.e", "", "..", "é", "x" * 300, "x" * 301, slug("LSE")]
    assert len({slug(name).lower() for name in names}) == len(names)
    assert all(re.fullmatch(r"[\w-]{1,50}", slug(name), re.ASCII) for name in names)
