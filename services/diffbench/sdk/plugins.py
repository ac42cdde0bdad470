"""Tools and evals register through entry points, so that another package can add its own."""

from importlib.metadata import EntryPoint, entry_points
from typing import Literal

from diffbench.sdk.errors import BadInput

Kind = Literal["tool", "eval"]


def installed(kind: Kind) -> dict[str, EntryPoint]:
    points = entry_points(group=f"diffbench.{kind}s")
    return {point.name: point for point in sorted(points, key=lambda point: point.name)}


def find(kind: Kind, name: str) -> EntryPoint:
    points = installed(kind)
    if name not in points:
        raise BadInput(f"unknown {kind} {name!r}; the installed {kind}s are {', '.join(points)}")
    return points[name]
