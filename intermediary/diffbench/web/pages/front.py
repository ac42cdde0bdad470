"""The front page."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from itertools import groupby, islice

from diffbench.web import scores
from diffbench.web.pages import changes, findings, machines, runs
from diffbench.web.visit import View, Visit

_FINDINGS = 5
# Of each kind, so that a campaign's findings do not crowd a slowdown out.
_CHANGES = 3
# A served page that has taken this long goes out without its changes, and asks again.
_PATIENCE_SECONDS = 0.6


def front(visit: Visit, machine: str = "") -> View:
    reader = visit.reader
    timed = machines.timed(reader)
    chosen = machines.choose(list(timed), machine)
    by_eval = defaultdict(list)
    if chosen is not None:
        for cell in reader.ask(scores.timed_cells, chosen):
            # An eval that has started since this report began has no page in it.
            if cell.latest.eval in timed[chosen]:
                by_eval[cell.latest.eval].append(cell)
    entrants = sorted(cell.latest for cells in by_eval.values() for cell in cells)
    names = machines.tool_names((entrant.tool_key, entrant.tool) for entrant in entrants)
    # Tools of the same evals come side by side.
    columns = (cell.latest.tool_key for cells in by_eval.values() for cell in cells)
    found = findings.newest_first(reader)
    return {
        "choices": timed,
        "machine": chosen,
        "tools": {key: names[key] for key in columns},
        "rows": {name: scores.row(cells) for name, cells in by_eval.items()},
        "live": runs.in_progress(reader),
        "is_empty": not reader.ask(machines.evals),
        "statuses": Counter(bug.status for bug in found),
        "bugs": found[:_FINDINGS],
        "changes": _changes(visit),
    }


def _changes(visit: Visit) -> View | None:
    left = _PATIENCE_SECONDS - (datetime.now(UTC) - visit.reader.now).total_seconds()
    try:
        view = changes.summary(visit.reader, max(left, 0) if visit.is_served else None)
    except TimeoutError:
        return None
    news = (item for item in view["differences"] if item[0] not in ("too-noisy", "still-failing"))
    kinds = groupby(news, lambda item: item[1].change)
    return view | {"differences": [one for _, kind in kinds for one in islice(kind, _CHANGES)]}
