"""The list of series, and each one."""

from sqlalchemy import select

from diffbench.history import series, tables
from diffbench.history.keys import flattened
from diffbench.history.series import Timeline
from diffbench.history.store import Store
from diffbench.v1.history_pb2 import SeriesFilter
from diffbench.web import timeline
from diffbench.web.pages import machines
from diffbench.web.paths import named
from diffbench.web.visit import View, Visit

# Each is read whole, and searched for change points.
_SERIES = 25


def listing(visit: Visit, eval_name: str = "") -> View:
    reader = visit.reader
    names = reader.ask(_evals_with_series)
    chosen = eval_name and named(eval_name, names, "series of the eval")
    timed = {name for ran in machines.timed(reader).values() for name in ran}
    found = reader.ask(_listed, SeriesFilter(text=visit.search, eval=chosen), timed)
    lines = series.timelines(reader.store, visit.share_of(found, _SERIES))
    return {"evals": names, "chosen": chosen, "lines": lines, "spark": timeline.spark}


def one_series(visit: Visit, series_id: str, metric: str = "") -> View:
    reader = visit.reader
    line = own = reader.ask(_own_timeline, series_id)
    metrics = list(dict.fromkeys(name for point in own.points for name in point.metrics))
    if metric:
        line = reader.ask(_timeline, series_id, named(metric, metrics, "metric"))
    identifiers = flattened(line.identifiers)
    return {
        "line": line,
        "own_metric": own.metric,
        "metrics": sorted(metrics, key=lambda name: name != own.metric),
        "chart": timeline.chart(line) if visit.number == 1 else None,
        "shown": visit.share_of(range(len(line.points))[::-1]),
        "identifiers": {name: value for name, value in identifiers if not isinstance(value, dict)},
        "is_timed": line.series.eval in machines.timed(reader).get(line.series.machine, ()),
    }


def _listed(store: Store, chosen: SeriesFilter, timed: set[str]) -> list[str]:
    """Thousands of conformance cases must not come before the first timing."""
    found = series.matching(store, chosen)
    return [one.id for one in sorted(found, key=lambda one: one.eval not in timed)]


def _timeline(store: Store, series_id: str, metric: str) -> Timeline:
    return series.timelines(store, [series_id], metric)[0]


def _own_timeline(store: Store, series_id: str) -> Timeline:
    return _timeline(store, series_id, "")


def _evals_with_series(store: Store) -> list[str]:
    runs = tables.runs.c
    query = select(runs.eval).where(runs.eval_id.in_(select(tables.series.c.eval_id))).distinct()
    with store.reading() as connection:
        return sorted(connection.scalars(query))
