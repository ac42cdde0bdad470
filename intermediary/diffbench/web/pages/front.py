"""The front page."""

from collections import Counter, defaultdict
from datetime import UTC, datetime

from diffbench.history import bugs, overview
from diffbench.v1.eval_pb2 import MODE_TIMED
from diffbench.web import scores
from diffbench.web.pages import changes, machines, runs
from diffbench.web.visit import View, Visit

_SHOWN = 8
# A served page that has taken this long goes out without its changes, and asks again.
_PATIENCE_SECONDS = 0.6


def front(visit: Visit, machine: str = "") -> View:
    reader = visit.reader
    timed = list(machines.timed(reader))
    chosen = machines.choose(timed, machine)
    by_eval = defaultdict(list)
    for cell in reader.ask(overview.grid, chosen) if chosen is not None else ():
        if cell.latest.mode == MODE_TIMED:
            by_eval[cell.latest.eval].append(cell)
    entrants = sorted(cell.latest for cells in by_eval.values() for cell in cells)
    found = reader.ask(bugs.bugs)
    return {
        "choices": timed,
        "machine": chosen,
        "tools": machines.tool_names((entrant.tool_key, entrant.tool) for entrant in entrants),
        "rows": {name: scores.row(cells) for name, cells in by_eval.items()},
        "live": runs.in_progress(reader),
        "is_empty": not reader.ask(machines.evals),
        "statuses": Counter(bug.status for bug in found),
        "bugs": found[:_SHOWN],
        "changes": _changes(visit),
    }


def _changes(visit: Visit) -> View | None:
    left = _PATIENCE_SECONDS - (datetime.now(UTC) - visit.reader.now).total_seconds()
    try:
        view = changes.summary(visit.reader, max(left, 0) if visit.is_served else None)
    except TimeoutError:
        return None
    return view | {"differences": view["differences"][:_SHOWN]}
