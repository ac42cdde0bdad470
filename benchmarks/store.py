"""The store's speed with a million results: its queries, and the cost of writing a result.

The results are those of nightly runs of ten evals on four tools, with 25 workloads each. Beside
them lie a conformance run and a campaign's findings for each night. The first night goes through
the real write path, and the others are copies of its rows with other dates and times.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from sqlalchemy import func, insert, select

from diffbench.history import bugs, moments, overview, series, tables
from diffbench.history.comparison.differences import compare
from diffbench.history.importing import import_run
from diffbench.history.recorder import Result
from diffbench.history.store import Store
from diffbench.sdk.identity import benchmark_case
from diffbench.v1 import eval_pb2
from diffbench.v1.history_pb2 import CompareRequest, Machine, SeriesFilter
from diffbench.v1.intermediary_pb2 import Event, RoundRecord, RunFinished, RunStarted
from diffbench.v1.result_pb2 import OUTCOME_SUCCESS, Analysis, Finding, Participant
from diffbench.v1.tool_pb2 import VERDICT_OK, DescribeResponse, Timing
from diffbench.v1.value_pb2 import Struct
from diffbench.web import site
from diffbench.web.visit import Reader

EVALS, WORKLOADS, CONFORMANCE_CASES, FINDINGS_A_NIGHT = 10, 25, 1900, 10
TOOLS = [
    Participant(label=name, description=DescribeResponse(id=name, version="1.0"))
    for name in ("jax", "manual", "pytorch", "tvm")
]
FIRST_NIGHT = datetime(2020, 1, 1, tzinfo=UTC)
WRITES, REPEATS = 2000, 7


def started(name: str, tools: list[Participant], mode: str = "MODE_TIMED") -> RunStarted:
    return RunStarted(
        eval=name,
        eval_id=name,
        mode=eval_pb2.Mode.Value(mode),
        tools=tools,
        machine=Machine(name="bench"),
        started_at=FIRST_NIGHT.isoformat(),
    )


def result(name: str, tool: str, size: int) -> Result:
    case = benchmark_case(
        f"{name} n={size}", model_id=name, input_id={"n": size}, expected_output_id=name
    )
    samples = [round(random.gauss(1e5 * size, 1e3 * size)) for _ in range(20)]
    timings = [Timing(name="evaluate", nanoseconds=samples)]
    return Result(benchmark=case, tool=tool, verdict=VERDICT_OK, timings=timings)


def add(store: Store, first: RunStarted, count: int, *events: Event) -> None:
    results = [result(first.eval, t.label, n + 1) for t in first.tools for n in range(count)]
    last = Event(finished=RunFinished(outcome=OUTCOME_SUCCESS))
    import_run(store, [Event(started=first), *events, last], results)


def fill(store: Store, total: int) -> None:
    for number in range(EVALS):
        for tool in TOOLS:
            add(store, started(f"eval{number}", [tool]), WORKLOADS)
    found = (Finding(id=f"{n:012x}", tool="tvm", title="x" * 80) for n in range(FINDINGS_A_NIGHT))
    add(store, started("fuzz", TOOLS[-1:], "MODE_CAMPAIGN"), 0, *(Event(finding=f) for f in found))
    copied = (tables.runs, tables.participants, tables.results, tables.findings)
    with store.reading() as connection:
        first = {table: connection.execute(select(table)).mappings().all() for table in copied}
    for night in range(1, total // len(first[tables.results])):
        with store.writing() as connection:
            for table, rows in first.items():
                connection.execute(insert(table), [later(dict(row), night) for row in rows])
    add(store, started("conformance", TOOLS, "MODE_CHECK"), CONFORMANCE_CASES)


def later(row: dict, night: int) -> dict:
    """With 2% of noise, and a step of 20% every 300 nights."""
    moment = FIRST_NIGHT + timedelta(days=night)
    if "run_id" not in row:
        return row | {"id": f"{night:08x}{row['id'][8:]}", "started_at": moments.as_column(moment)}
    row.pop("id", None)
    row["run_id"] = f"{night:08x}{row['run_id'][8:]}"
    if "at" in row:
        row["at"] = moments.as_microseconds(moment)
    if "summaries" in row:
        count, *figures = row["summaries"]["evaluate"]
        factor = random.gauss(1, 0.02) * 1.2 ** (night // 300)
        row["summaries"] = {"evaluate": [count, *(round(x * factor) for x in figures)]}
    return row


def queries(store: Store) -> Iterator[tuple[str, Callable[[], object]]]:
    machine = next(iter(store.machines()))
    ids = [one.id for one in series.search(store, SeriesFilter(eval="eval0")).series]
    yield "one series, with change points", lambda: series.timelines(store, [ids.pop()])
    yield "the grid of evals and tools", partial(overview.grid, store, machine)
    yield "one eval's workloads", partial(overview.workloads, store, "eval3", machine)
    yield "a page of all series", partial(series.search, store, SeriesFilter(), 50)
    yield "a search by name", partial(series.search, store, SeriesFilter(text="eval3 n=2"), 50)
    yield "all conformance verdicts", partial(series.latest, store, series.of_eval("conformance"))
    yield "all findings", partial(bugs.bugs, store)
    yield "unfinished runs", partial(store.runs, 50, unfinished=True)
    yield "the nightly comparison", partial(compare, store, CompareRequest())
    # The first visit leaves its comparison running, and the pages after it wait for that.
    yield "the front page", partial(page, store, "index.html")
    yield "the page of changes", partial(page, store, "changes.html")
    yield "the front page, with its changes", partial(page, store, "index.html")
    yield "a series' page", lambda: page(store, f"series/{ids.pop()}.html")
    yield "the page that lists series", partial(page, store, "series.html")


def page(store: Store, path: str) -> object:
    return site.get(Reader(store), path, is_served=True)


def milliseconds(call: Callable[[], object]) -> tuple[float, float]:
    """On the wall's clock and on the processor's."""
    wall, processor = time.perf_counter(), time.process_time()
    call()
    return 1e3 * (time.perf_counter() - wall), 1e3 * (time.process_time() - processor)


def measure_report(store: Store) -> None:
    sizes: list[int] = []
    wall, processor = milliseconds(lambda: sizes.extend(len(x) for _, x in site.report(store)))
    print(
        f"the static report: {len(sizes):,} files, {sum(sizes) / 1e6:.0f} MB, {wall / 1e3:.0f} s "
        f"({processor / len(sizes):.1f} ms of processor a file)"
    )


def measure_writes(store: Store, model: str, kind: str) -> None:
    """As a live run makes them: a round, its analysis and its result, in one transaction."""
    first = started("writes", TOOLS[:1])
    first.run_id = f"{random.getrandbits(128):032x}"
    recorder, calls = store.add_run(first, Struct()), []
    for number in range(WRITES):
        one = result(model, TOOLS[0].label, number + 1)
        round_ = RoundRecord(id=number, tool=one.tool, function="f", timings=one.timings)
        analysis = Analysis(round_id=number, benchmark=one.benchmark, verdict=one.verdict)
        events = [Event(round=round_), Event(analysis=analysis)]
        calls.append(partial(store.add_events, recorder, events, one))
    wall, processor = zip(*map(milliseconds, calls), strict=True)
    print(
        f"writing a result to {kind}: mean {statistics.fmean(wall):.3f} ms, median "
        f"{statistics.median(wall):.3f} ms ({statistics.fmean(processor):.3f} ms of processor)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    about = "an empty store, or one that this script has filled (default: a temporary SQLite file)"
    parser.add_argument("--db", metavar="URL", help=about)
    parser.add_argument("--results", type=int, default=1_000_000)
    parser.add_argument("--report", action="store_true", help="also render the static report")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Store(arguments.db or str(Path(folder, "store.db")))) as store,
    ):
        if not (machines := [machine.name for machine in store.machines().values()]):
            print(
                f"filled in {milliseconds(lambda: fill(store, arguments.results))[0] / 1e3:.0f} s"
            )
        elif machines != ["bench"]:
            sys.exit("that store holds real runs, and this script would add made-up ones")
        with store.reading() as connection:
            counted = (tables.results, tables.series, tables.runs)
            sizes = {t.name: connection.scalar(select(func.count(t.c.id))) for t in counted}
        print(", ".join(f"{size:,} {name}" for name, size in sizes.items()))
        for name, query in queries(store):
            first, *rest = (milliseconds(query) for _ in range(1 + REPEATS))
            wall, processor = map(statistics.median, zip(*rest, strict=True))
            print(
                f"{name}: {wall:.0f} ms ({processor:.0f} ms of processor; first {first[0]:.0f} ms)"
            )
        if arguments.report:
            measure_report(store)
        model = f"{random.getrandbits(64):x}"
        for kind in ("a new series", "an old series"):
            measure_writes(store, model, kind)


if __name__ == "__main__":
    main()
