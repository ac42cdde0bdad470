"""The list of runs, each one, and those in progress."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import func, select

from diffbench.history import moments, points, tables
from diffbench.history.bugs import Bug
from diffbench.history.entrants import entrants
from diffbench.history.points import Point
from diffbench.history.store import Store
from diffbench.sdk.errors import NotFound
from diffbench.sdk.values import decode_struct
from diffbench.sdk.verdicts import outcome_name
from diffbench.v1.intermediary_pb2 import Event, StoredRun
from diffbench.v1.value_pb2 import Struct
from diffbench.web.pages import findings
from diffbench.web.paths import slug
from diffbench.web.visit import Reader, View, Visit

# A living run stores its counters every few seconds. This allows for a busy host, and for the
# clock of another host that writes to the same store.
_SILENCE = timedelta(seconds=60)
# Of the unfinished, newest first.
_MOST_CONSIDERED = 200


class Progress(NamedTuple):
    run: StoredRun
    seconds: float
    # The share of the work that is done, if the run has a known end.
    share: float | None
    results: int
    findings: int


def state(run: StoredRun, now: datetime) -> str:
    if run.outcome:
        return outcome_name(run.outcome)
    is_silent = now - moments.parse(run.counted_at or run.started_at) > _SILENCE
    return "abandoned" if is_silent else "running"


def in_progress(reader: Reader) -> list[Progress]:
    unfinished = reader.store.runs(_MOST_CONSIDERED, unfinished=True)
    return [_progress(reader, run) for run in unfinished if state(run, reader.now) == "running"]


def listing(visit: Visit) -> View:
    reader = visit.reader
    pager = visit.window(_scalar(reader.store, select(func.count(tables.runs.c.id))))
    runs = reader.store.runs(pager.stop - pager.start, offset=pager.start)
    live = in_progress(reader) if visit.number == 1 else []
    return {
        "runs": [(run, state(run, reader.now)) for run in runs],
        "live": live,
        "has_machines": len(reader.store.machines()) > 1,
    }


def one_run(visit: Visit, run_id: str) -> View:
    reader, store = visit.reader, visit.reader.store
    if not (found := store.runs(1, run_id=run_id)):
        raise NotFound(f"the store has no run {run_id!r}")
    run, word = found[0], state(found[0], reader.now)
    events = tables.events.c
    newest = select(events.event).filter_by(run_id=run_id).order_by(events.position.desc())
    last = Event.FromString(_scalar(store, newest.limit(1)) or b"")
    results = reader.ask(_points, run_id)
    return {
        "run": run,
        "state": word,
        "live": [_progress(reader, run)] if word == "running" else [],
        "seconds": last.elapsed_nanoseconds / 1e9 if run.outcome else 0,
        "message": last.finished.message,
        "entrants": entrants(store, tables.participants.c.run_id == run_id),
        "bugs": [bug for bug in _bugs(reader, run_id) if bug],
        "verdicts": Counter(point.verdict for _, point in results),
        "results": visit.share_of(results),
    }


def _bugs(reader: Reader, run_id: str) -> list[Bug | None]:
    """None for one that a campaign has found since this report began."""
    found = reader.store.findings(run_id, with_artifacts=False)
    return [reader.ask(findings.by_slug).get(slug(finding.id)) for finding in found]


def _progress(reader: Reader, run: StoredRun) -> Progress:
    store, counters = reader.store, dict(run.counters)
    seconds = (reader.now - moments.parse(run.started_at)).total_seconds()
    stored = _scalar(store, select(tables.runs.c.options).filter_by(id=run.id))
    options = decode_struct(Struct.FromString(stored))
    ends = (
        (counters.get("done", 0), counters.get("total")),
        (counters.get("models", 0), options.get("count")),
        (seconds, options.get("seconds")),
    )
    shares = [min(done / end, 1) for done, end in ends if isinstance(end, int | float) and end > 0]
    results, found = (
        _scalar(store, select(func.count(table.c.id)).filter_by(run_id=run.id))
        for table in (tables.results, tables.findings)
    )
    return Progress(run, seconds, max(shares, default=None), results, found)


def _points(store: Store, run_id: str) -> list[tuple[str, Point]]:
    """Each with the ID of its series, faults first."""
    results, grouping = tables.results, store.grouping()
    query = (
        select(*points.COLUMNS).join_from(results, tables.runs).where(results.c.run_id == run_id)
    )
    trials = defaultdict(list)
    with store.reading() as connection:
        for row in connection.execute(query.order_by(results.c.id)):
            trials[grouping.series_of(row[points.SERIES_ID]), row[points.TOOL]].append(row)
    found = [(series_id, points.point_of(rows)) for (series_id, _), rows in trials.items()]
    return sorted(found, key=lambda item: not item[1].verdict.accuses)


def _scalar(store: Store, query: Any) -> Any:
    with store.reading() as connection:
        return connection.scalar(query)
