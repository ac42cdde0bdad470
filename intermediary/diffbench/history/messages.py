"""Series as the protocol carries them."""

from collections.abc import Mapping

from diffbench.history import moments, series
from diffbench.history.points import Point
from diffbench.history.store import Store
from diffbench.sdk.values import encode_struct
from diffbench.v1 import history_pb2 as pb


def list_series(store: Store, request: pb.ListSeriesRequest) -> pb.ListSeriesResponse:
    page = series.search(store, request.filter, request.limit, request.offset)
    machines = store.machines()
    found = [_series(one, machines) for one in page.series]
    return pb.ListSeriesResponse(series=found, total=page.total)


def read_series(store: Store, request: pb.ReadSeriesRequest) -> list[pb.ReadSeriesResponse]:
    timelines = series.timelines(store, request.series_ids, request.metric)
    machines = store.machines()
    return [
        pb.ReadSeriesResponse(
            series=_series(line.series, machines),
            identifiers=encode_struct(line.identifiers),
            points=map(_point, line.points),
            metric=line.metric,
            trend=line.trend,
            change_points=[pb.ChangePoint(position=i, ratio=r) for i, r in line.changes.items()],
            noise=line.noise,
            advice=line.advice,
        )
        for line in timelines
    ]


def _series(one: series.Series, machines: Mapping[str, pb.Machine]) -> pb.Series:
    return pb.Series(
        id=one.id,
        eval=one.eval,
        machine=machines[one.machine],
        metric=one.latest.metric,
        latest=_point(one.latest),
    )


def _point(point: Point) -> pb.Point:
    return pb.Point(
        run_id=point.run_id,
        started_at=moments.as_text(point.started_at),
        label=point.label,
        name=point.name,
        tool=point.tool,
        tool_version=point.version,
        verdict=point.verdict.wire,
        message=point.message,
        metrics={
            name: pb.Summary(count=s.count, trials=s.trials, median=s.median, q1=s.q1, q3=s.q3)
            for name, s in point.metrics.items()
        },
    )
