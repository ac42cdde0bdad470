"""`diffbench history`."""

from argparse import Namespace

from diffbench.cli import exits
from diffbench.cli.bench import connect
from diffbench.cli.grammar.history import LISTED_SERIES
from diffbench.cli.output import note, say
from diffbench.sdk.errors import BadInput


def main(arguments: Namespace) -> int:
    if arguments.csv and arguments.json:
        raise BadInput("choose one of --csv and --json")
    is_export = arguments.csv or arguments.json
    has_points = bool(arguments.words or arguments.points or arguments.changes or arguments.csv)
    limit = arguments.limit
    if limit is None:
        limit = 0 if is_export or arguments.changes else LISTED_SERIES
    filters = {name: getattr(arguments, name) for name in ("eval", "tool", "machine")}
    text = " ".join(arguments.words)
    with connect(arguments) as client:
        page = client.series(text, limit=limit, **filters)
        ids = [series.id for series in page.series] if has_points else []
        timelines = client.timelines(ids, arguments.metric) if ids else []
    if not page.total and (chosen := [word for word in (text, *filters.values()) if word]):
        wanted = " and ".join(map(repr, chosen))
        raise BadInput(f"no series matches {wanted}; diffbench history lists them all")
    if arguments.changes:
        timelines = [timeline for timeline in timelines if timeline.change_points]
    # Imported late: it needs NumPy, which the client loaded while the intermediary started.
    from diffbench.cli import series_views as views

    if arguments.csv:
        views.export_csv(timelines)
    elif arguments.json:
        views.export_json(timelines if has_points else page.series)
    elif not page.total:
        say("No results are stored yet. Try diffbench latency.")
    elif arguments.changes:
        views.say_changes(timelines, len(ids))
    elif has_points:
        views.say_timelines(timelines, arguments.last)
    else:
        views.say_series(page.series, arguments.metric)
    if len(page.series) < page.total:
        note(f"These are {len(page.series):,} of {page.total:,} series. For all: --limit 0")
    return exits.CLEAN
