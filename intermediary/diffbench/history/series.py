"""Finds series, and reads their points and change points."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, and_, bindparam, func, select

from diffbench.history import points, tables
from diffbench.history.database import batched
from diffbench.history.keys import Grouping, Keys
from diffbench.history.points import Point, Row
from diffbench.history.store import Store
from diffbench.sdk.errors import BadInput, NotFound
from diffbench.sdk.identity import machine_name
from diffbench.v1.history_pb2 import SeriesFilter

# A row has these columns, and then those of its series.
_COLUMNS = (*points.COLUMNS, *tables.runs.c["eval", "eval_id"])
_OF_SERIES = ("machine", "workload_key", "tool_key")
_EVAL, _EVAL_ID, _MACHINE, _WORKLOAD, _TOOL_KEY = range(-5, 0)
# Built once: a report reads thousands of short series, and building takes longer than reading.
_IS_CHOSEN = tables.series.c.id.in_(bindparam("ids", expanding=True))
_IDENTIFIERS = select(*tables.series.c["id", "identifiers"]).where(_IS_CHOSEN)
_ALL_ROWS = (
    select(*_COLUMNS, *tables.series.c[_OF_SERIES])
    .select_from(tables.series.join(tables.results).join(tables.runs))
    .where(_IS_CHOSEN)
)


class Series(NamedTuple):
    id: str
    eval: str
    eval_id: str
    # A key of `Store.machines()`.
    machine: str
    # Series with one workload put the same question to different tools.
    workload: str
    # Series with one tool key have the same tool, settings and device, whatever its label.
    tool_key: str
    # It has the newest names of the benchmark and the tool.
    latest: Point


class Listed(NamedTuple):
    """A series whose latest point has not been worked out. They sort by eval, name and tool."""

    eval: str
    name: list[Any]
    tool: str
    id: str
    rows: list[Row]


class Page(NamedTuple):
    series: list[Series]
    # Before the limit and the offset.
    total: int


@dataclass
class Timeline:
    series: Series
    identifiers: dict[str, Any]
    # Oldest first. Not all need have the metric.
    points: list[Point]
    metric: str
    # One of `statistics.changes.Trend`, or nothing if no point has the metric.
    trend: str = ""
    # The new level over the old, by the index in `points` of the first at the new level.
    changes: dict[int, float] = field(default_factory=dict)
    noise: float = 0
    advice: str = ""


def search(store: Store, chosen: SeriesFilter, limit: int = 0, offset: int = 0) -> Page:
    """By eval, name and tool. A limit of 0 is none."""
    if min(limit, offset) < 0:
        raise BadInput("a limit or an offset cannot be negative")
    found, grouping = matching(store, chosen), store.grouping()
    page = found[offset : offset + limit if limit else None]
    return Page([_series(grouping, one.rows) for one in page], len(found))


def matching(store: Store, chosen: SeriesFilter) -> list[Listed]:
    grouping = store.grouping()
    # Matched here, because the two databases fold the case of other letters than ASCII differently.
    words = chosen.text.casefold().split()
    wanted = grouping.series_of(chosen.text.strip())
    found = []
    for key, rows in _latest_rows(store, grouping, _conditions(store, chosen)).items():
        eval_name, name, tool = rows[-1][_EVAL], rows[-1][points.NAME], rows[-1][points.TOOL]
        text = f"{eval_name} {name} {tool}".casefold()
        if is_tool(tool, chosen.tool) and (key == wanted or all(word in text for word in words)):
            found.append(Listed(eval_name, points.natural(name), tool, key, rows))
    return sorted(found)


def latest(store: Store, *conditions: ColumnElement[bool]) -> list[Series]:
    """In no order. The conditions are on `tables.series`."""
    grouping = store.grouping()
    return [_series(grouping, rows) for rows in _latest_rows(store, grouping, conditions).values()]


def timelines(store: Store, ids: Sequence[str], metric: str = "") -> list[Timeline]:
    """Looks for change points in `metric`, or else in each series' own timing."""
    grouping = store.grouping()
    stored = sorted({member for key in ids for member in grouping.members_of(key) if key.isalnum()})
    rows, identifiers = defaultdict(list), {}
    with store.reading() as connection:
        for some in batched(stored):
            for row in connection.execute(_ALL_ROWS, {"ids": some}).all():
                rows[grouping.series_of(row[points.SERIES_ID])].append(row)
            for key, value in connection.execute(_IDENTIFIERS, {"ids": some}):
                identifiers[key] = value
    found = []
    for key in ids:
        if not (runs := points.by_run(rows[grouping.series_of(key)])):
            raise NotFound(f"the store has no series {key!r}")
        history = list(map(points.point_of, runs))
        own = next((point.metric for point in reversed(history) if point.metric), "")
        shown = grouping.rules.shown(identifiers[runs[-1][-1][points.SERIES_ID]])
        found.append(Timeline(_series(grouping, runs[-1]), shown, history, metric or own))
    if metric and found:
        require_metrics([metric], {m for line in found for p in line.points for m in p.metrics})
    _find_changes([line for line in found if any(line.metric in p.metrics for p in line.points)])
    return found


def is_tool(label: str, chosen: str) -> bool:
    return chosen in ("", label, label.partition(":")[0])


def of_eval(name: str) -> ColumnElement[bool]:
    """A condition for `latest`. Any name that the eval has had will do."""
    return tables.series.c.eval_id.in_(ids_of_eval(name))


def ids_of_eval(name: str) -> Select[Any]:
    return select(tables.runs.c.eval_id).filter_by(eval=name).correlate(None)


def require_metrics(chosen: Sequence[str], known: set[str]) -> None:
    for metric in chosen:
        if metric not in known:
            listed = ", ".join(sorted(known)) or "none"
            raise BadInput(f"no result here has the metric {metric!r}; they have {listed}")


def _conditions(store: Store, chosen: SeriesFilter) -> list[ColumnElement[bool]]:
    conditions = [of_eval(chosen.eval)] if chosen.eval else []
    if chosen.machine:
        names = {key: machine_name(machine) for key, machine in store.machines().items()}
        keys = [key for key, name in names.items() if chosen.machine in (key, name)]
        if not keys:
            known = ", ".join(names.values()) or "none"
            raise NotFound(f"the store has no machine {chosen.machine!r}; it has {known}")
        conditions.append(tables.series.c.machine.in_(keys))
    return conditions


def _latest_rows(
    store: Store, grouping: Grouping, conditions: Sequence[ColumnElement[bool]]
) -> dict[str, list[Row]]:
    """Two look-ups in an index for each series, however many results it has."""
    # The offset and the outer joins select nothing. They keep each database's planner from
    # starting anywhere but at the chosen series.
    series = select(*tables.series.c["id", *_OF_SERIES]).where(*conditions).offset(0).subquery()
    results, other = tables.results, tables.results.alias()
    newest = select(func.max(other.c.at)).where(other.c.series_id == series.c.id).correlate(series)
    is_latest = and_(results.c.series_id == series.c.id, results.c.at == newest.scalar_subquery())
    joined = series.outerjoin(results, is_latest).outerjoin(tables.runs)
    query = select(*_COLUMNS, *series.c[_OF_SERIES]).select_from(joined)
    rows = defaultdict(list)
    with store.reading() as connection:
        for row in connection.execute(query).all():
            rows[grouping.series_of(row[points.SERIES_ID])].append(row)
    return {key: points.by_run(found)[-1] if found[1:] else [*found] for key, found in rows.items()}


def _series(grouping: Grouping, rows: Sequence[Row]) -> Series:
    row = rows[-1]
    stored = row[points.SERIES_ID]
    keys = grouping.keys.get(stored) or Keys(stored, row[_WORKLOAD], row[_TOOL_KEY])
    point = points.point_of(rows)
    return Series(keys.series, row[_EVAL], row[_EVAL_ID], row[_MACHINE], *keys[1:], point)


def _find_changes(lines: Sequence[Timeline]) -> None:
    if not lines:
        return
    # Imported late: SciPy takes a second, and most commands never come here.
    from diffbench.history.statistics.changes import change_points

    measured = [
        {i: p.metrics[line.metric] for i, p in enumerate(line.points) if line.metric in p.metrics}
        for line in lines
    ]
    found = change_points([list(summaries.values()) for summaries in measured])
    for line, summaries, changes in zip(lines, measured, found, strict=True):
        indices = list(summaries)
        line.trend, line.noise, line.advice = changes.trend, changes.noise, changes.advice
        line.changes = {indices[change.position]: change.ratio for change in changes.points}
