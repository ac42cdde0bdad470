"""Series as tables, as JSON and as CSV."""

from collections.abc import Iterator, Sequence
from typing import Any

from diffbench.cli.exports import say_csv
from diffbench.cli.output import say, say_json, say_table
from diffbench.cli.readings import brief, unit_of, verdict_name
from diffbench.sdk.identity import machine_handle, machine_name
from diffbench.sdk.units import amount, shift
from diffbench.sdk.values import decode_struct
from diffbench.v1.history_pb2 import ChangePoint, Point, ReadSeriesResponse, Series

Timeline = ReadSeriesResponse

_FIGURES = ("count", "trials", "median", "q1", "q3")
_SERIES_COLUMNS = ("id", "eval", "name", "tool", "machine")
_POINT_COLUMNS = ("run", "started", "label", "version", "verdict")
# Enough of a run's ID for `compare` and `runs`.
_RUN_DIGITS = 8


def say_series(listed: Sequence[Series], metric: str) -> None:
    has_machines = len({series.machine.id for series in listed}) > 1
    header = ["id", "eval", "name", "tool", "version", "verdict", metric or "time", "last run"]
    rows = (
        [
            *(series.id, series.eval, point.name, point.tool, point.tool_version),
            *(verdict_name(point.verdict), _median(point, metric or series.metric), _minute(point)),
            *[machine_handle(series.machine)] * has_machines,
        ]
        for series in listed
        for point in [series.latest]
    )
    say_table(header + ["machine"] * has_machines, rows)
    for key, name in {s.machine.id: machine_name(s.machine) for s in listed}.items():
        say(f"Machine {key}: {name}" if key else "The unknown machine's runs did not record one.")


def say_timelines(timelines: Sequence[Timeline], last: int) -> None:
    for number, line in enumerate(timelines):
        series, metric = line.series, line.metric
        if number:
            say()
        say(f"{series.latest.name} on {series.latest.tool}")
        say(f"Series {series.id} of {series.eval}. Machine: {machine_name(series.machine)}")
        steps = {change.position: shift(change.ratio) for change in line.change_points}
        rows = [
            [
                *(_minute(point), point.run_id[:_RUN_DIGITS], point.label, point.tool_version),
                *(verdict_name(point.verdict), _median(point, metric), _quartiles(point, metric)),
                f"change point: {steps[index]}" if index in steps else brief(point.message),
            ]
            for index, point in enumerate(line.points)
        ]
        header = ["started", "run", "label", "version", "verdict", metric, metric and "quartiles"]
        say_table([*header, ""], rows[-last:])
        if 0 < last < len(rows):
            say(f"These are the last {last:,} of {len(rows):,} points. For all: --last 0")
        for change in line.change_points:
            say(f"Change point: {metric} {shift(change.ratio)} {_where(line, change)}")
        if line.trend == "steady":
            say(f"No change point. Runs differ by about {line.noise:.1%}.")
        elif line.advice:
            say(f"{line.trend.replace('-', ' ').capitalize()} to tell. {line.advice}")


def say_changes(timelines: Sequence[Timeline], searched: int) -> None:
    rows = [
        [
            *(line.series.id, line.series.latest.name, line.series.latest.tool, line.metric),
            *(shift(change.ratio), _where(line, change)),
        ]
        for line in timelines
        for change in line.change_points
    ]
    if rows:
        say_table(["id", "name", "tool", "metric", "change", "when"], rows)
    say(f"{len(timelines):,} of {searched:,} series have a change point.")


def export_json(found: Sequence[Series] | Sequence[Timeline]) -> None:
    say_json({"series": [_series(x) if isinstance(x, Series) else _timeline(x) for x in found]})


def export_csv(timelines: Sequence[Timeline]) -> None:
    header = ["series", *_SERIES_COLUMNS[1:], *_POINT_COLUMNS, "metric", "unit", *_FIGURES]
    rows = (row for line in timelines for row in _csv_rows(line))
    say_csv([*header, "change_ratio", "message"], rows)


def _csv_rows(line: Timeline) -> Iterator[list[object]]:
    """One for each metric of each point, under the series' newest name."""
    series = _series(line.series)
    ratios = {(change.position, line.metric): change.ratio for change in line.change_points}
    for index, point in enumerate(map(_point, line.points)):
        for metric, figures in point["metrics"].items() or [("", {})]:
            yield [
                *(series[key] for key in _SERIES_COLUMNS),
                *(point[key] for key in _POINT_COLUMNS),
                metric,
                *(figures.get(key, "") for key in ("unit", *_FIGURES)),
                ratios.get((index, metric), ""),
                point["message"],
            ]


def _series(series: Series) -> dict[str, Any]:
    return {
        "id": series.id,
        "eval": series.eval,
        "name": series.latest.name,
        "tool": series.latest.tool,
        "machine": machine_name(series.machine),
        "machine_id": series.machine.id,
        "metric": series.metric,
        "latest": _point(series.latest),
    }


def _timeline(line: Timeline) -> dict[str, Any]:
    return _series(line.series) | {
        "identifiers": decode_struct(line.identifiers),
        "metric": line.metric,
        "trend": line.trend,
        "noise": line.noise,
        "advice": line.advice,
        "change_points": [
            {"position": c.position, "run": line.points[c.position].run_id, "ratio": c.ratio}
            for c in line.change_points
        ],
        "points": list(map(_point, line.points)),
    }


def _point(point: Point) -> dict[str, Any]:
    return {
        "run": point.run_id,
        "started": point.started_at,
        "label": point.label,
        "name": point.name,
        "tool": point.tool,
        "version": point.tool_version,
        "verdict": verdict_name(point.verdict),
        "message": point.message,
        "metrics": {
            name: {"unit": unit_of(name)} | {key: getattr(summary, key) for key in _FIGURES}
            for name, summary in sorted(point.metrics.items())
        },
    }


def _where(line: Timeline, change: ChangePoint) -> str:
    old, new = line.points[change.position - 1 : change.position + 1]
    pairs = {"label": (old.label, new.label), "version": (old.tool_version, new.tool_version)}
    moves = [f", {kind} {a or 'none'} to {b or 'none'}" for kind, (a, b) in pairs.items() if a != b]
    return f"from {_minute(new)}, run {new.run_id[:_RUN_DIGITS]}{''.join(moves)}"


def _minute(point: Point) -> str:
    return point.started_at[: len("2026-01-31T12:00")].replace("T", " ")


def _median(point: Point, metric: str) -> str:
    return amount(point.metrics[metric].median, metric) if metric in point.metrics else ""


def _quartiles(point: Point, metric: str) -> str:
    if metric not in point.metrics or (summary := point.metrics[metric]).count < 2:
        return ""
    return f"{amount(summary.q1, metric)} to {amount(summary.q3, metric)}"
