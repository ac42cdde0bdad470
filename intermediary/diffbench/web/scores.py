"""Ranks the tools of one eval on one machine."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

from sqlalchemy import select

from diffbench.history import tables
from diffbench.history.overview import Cell, grid
from diffbench.history.store import Store
from diffbench.v1.eval_pb2 import MODE_TIMED


class Row(NamedTuple):
    cells: dict[str, Cell]
    # The rest are by tool key too. A tool with a fault has no multiple, and sets none.
    faults: dict[str, str]
    # The geometric mean of its times over the best tool's, all on the same workloads.
    multiples: dict[str, float]
    shared: int


def timed_cells(store: Store, machine: str) -> list[Cell]:
    """Leaves the thousands of conformance series unread."""
    timed = select(tables.runs.c.eval_id).filter_by(mode=MODE_TIMED).correlate(None)
    cells = grid(store, machine, tables.series.c.eval_id.in_(timed))
    return [cell for cell in cells if cell.latest.mode == MODE_TIMED]


def fault(cell: Cell) -> str:
    """The word for what keeps the tool from a score, or nothing."""
    if cell.latest.failure:
        return cell.latest.outcome or "failure"
    return next(
        (verdict.value for verdict, _ in cell.verdicts.most_common() if verdict.accuses), ""
    )


def row(cells: Sequence[Cell]) -> Row:
    by_key = {cell.latest.tool_key: cell for cell in cells}
    faults = {key: word for key, cell in by_key.items() if (word := fault(cell))}
    # One tool that ran other sizes altogether must not leave the rest with nothing in common.
    rivals: list[str] = []
    shared: set[str] = set()
    sound = [key for key in by_key if key not in faults]
    for key in sorted(sound, key=lambda key: -_overlap(by_key[key], [by_key[k] for k in sound])):
        if common := set(by_key[key].times) & shared if rivals else set(by_key[key].times):
            rivals.append(key)
            shared = common
    means = {key: geometric_mean(by_key[key].times[w] for w in shared) for key in rivals}
    best = min(means.values(), default=1)
    multiples = {key: mean / best for key, mean in means.items()} if rivals[1:] else {}
    return Row(by_key, faults, multiples, len(shared) if multiples else 0)


def _overlap(cell: Cell, cells: Sequence[Cell]) -> int:
    return sum(len(cell.times.keys() & other.times.keys()) for other in cells if other is not cell)
