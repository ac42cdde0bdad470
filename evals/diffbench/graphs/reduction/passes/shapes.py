"""Simplifies the shapes of leaves, along with the numbers that depend on them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import TypeVar

import numpy as np

from diffbench.graphs.ir import Array, Case, Shape
from diffbench.graphs.reduction.drafting import resized, with_graph, with_values
from diffbench.graphs.reduction.order import NEGATIVE, SPECIAL, oddness
from diffbench.graphs.reduction.repairs import Numbers, numbers_of
from diffbench.graphs.reduction.specimen import Edit, Specimen

T = TypeVar("T")
Axis = tuple[str, int]  # a leaf's name, and one of its axes

_MOST_GROUPS = 12
_MOST_SEARCHED = 1 << 16


def fill_empty_axes(specimen: Specimen) -> Iterator[Edit]:
    if not any("empty" in traits for traits in specimen.traits):
        return
    axes = _axes_of_length(specimen, 0)
    if axes:
        yield Edit(None, _filled(specimen, axes))
    for numbers in numbers_of(specimen):
        yield Edit((numbers.position, numbers.name), _widened(specimen, numbers))
    # A selection by value is empty if nothing is true.
    for name, x in specimen.data.items():
        if x.size and not x.any():
            yield Edit(name, [with_values(specimen.case, {name: np.ones_like(x)})])


def _filled(specimen: Specimen, axes: list[Axis]) -> Iterator[Case]:
    for length in (2, 1):
        yield from _with_length(specimen, axes, 0, length, 0)


def _widened(specimen: Specimen, numbers: Numbers) -> Iterator[Case]:
    """Parameters, too, can make a result empty, or be empty."""
    entries = numbers.entries
    longest = max((n for x in specimen.data.values() for n in x.shape), default=1)
    options: list[tuple[int, ...]] = [(0,)] if not entries and numbers.is_list else []
    options.append(tuple(n or 1 for n in entries))
    options += [(n,) * len(entries) for n in (0, 1, longest, -1 - longest, -1)]
    for option in dict.fromkeys(options):
        if option != entries:
            yield numbers.set(specimen.case, option)


def remove_broadcasting(specimen: Specimen) -> Iterator[Edit]:
    for position, node, _ in specimen.editable:
        if "broadcast" in specimen.traits[position]:
            names = [name for name in node.inputs if name in specimen.data]
            shape = specimen.values[node.outputs[0]].shape
            yield Edit(node.outputs[0], _broadcast(specimen, names, shape))


def _broadcast(specimen: Specimen, names: list[str], shape: Shape) -> Iterator[Case]:
    try:
        arrays = {name: np.broadcast_to(specimen.data[name], shape).copy() for name in names}
    except ValueError:  # such as an operand that runs along one given axis
        return
    yield with_values(specimen.case, arrays)


def raise_scalars(specimen: Specimen) -> Iterator[Edit]:
    scalars = {name: x.reshape(1) for name, x in specimen.data.items() if not x.ndim}
    for position, node, _ in specimen.editable:
        if "scalar" in specimen.traits[position] and scalars:
            first = {name: scalars[name] for name in node.inputs[:1] if name in scalars}
            drafts = (with_values(specimen.case, arrays) for arrays in (scalars, first) if arrays)
            yield Edit(node.outputs[0], drafts)


def shorten_axes(specimen: Specimen) -> Iterator[Edit]:
    """Each axis with those that must stay equal to it: to 1, to 2, or else to either half."""
    for name, x in _leaves(specimen).items():
        for axis, length in enumerate(x.shape):
            anchor = _anchor(specimen, name, axis) if length > 1 else 0
            windows = [(n, min(anchor, length - n)) for n in (1, 2, 3) if n < length]
            if length >= 8:
                windows += [(length // 2, 0), (length - length // 2, length // 2)]
            for number, (target, start) in enumerate(windows):
                drafts = _shortened(specimen, (name, axis), target, start)
                yield Edit((name, x.ndim - axis, target, number), drafts)


def _leaves(specimen: Specimen) -> Mapping[str, Array]:
    """Data, and the parameters that are tensors of indices."""
    indices = {
        name: x
        for name, x in specimen.parameters.items()
        if x.ndim > 1 or specimen.slots[name][0].name.lower() == "indices"
    }
    return {**specimen.data, **indices}


def _anchor(specimen: Specimen, name: str, axis: int) -> int:
    """Where, along the axis, the element lies that a failure is most likely to hang on."""
    length, back = specimen.values[name].shape[axis], axis - specimen.values[name].ndim
    best = (0, 0)
    for x in specimen.data.values():
        if x.ndim >= -back and x.shape[back] == length and 0 < x.size <= _MOST_SEARCHED:
            grades = oddness(x)
            grades = np.where(grades >= SPECIAL, grades, np.less(x, 0) * NEGATIVE)
            index = np.unravel_index(grades.argmax(), x.shape)
            best = max(best, (int(grades[index]), -int(index[back])))
    return -best[1]


def _shortened(specimen: Specimen, axis: Axis, target: int, start: int) -> Iterator[Case]:
    name, index = axis
    leaves = _leaves(specimen)
    length, back = leaves[name].shape[index], index - leaves[name].ndim
    equal = _axes_of_length(specimen, length)
    # In each other leaf: the axis that broadcasting pairs with this one, or another, or none.
    choices: list[list[Axis | None]] = []
    for other, x in leaves.items():
        mates = sorted((a for a in equal if a[0] == other), key=lambda a: a[1] - x.ndim != back)
        if other != name and mates:
            choices.append([*mates, None])
    groups = [[axis, *filter(None, chosen)] for chosen in islice(product(*choices), _MOST_GROUPS)]
    lists = [
        (n, 0) for n, x in specimen.parameters.items() if n not in leaves and x.shape == (length,)
    ]
    for group in dict.fromkeys(map(tuple, [*groups, [axis], equal, [axis, *lists]])):
        yield from _with_length(specimen, group, length, target, start)
    if length % target == 0:
        yield from _divided(specimen, axis, length // target)


def _divided(specimen: Specimen, axis: Axis, factor: int) -> Iterator[Case]:
    """Lengths may be tied by a ratio, as channels are by groups and weights by gates."""
    others = [
        (name, index)
        for name, x in specimen.data.items()
        for index, n in enumerate(x.shape)
        if n and n % factor == 0 and (name, index) != axis
    ]
    for group in [*([other] for other in others), others] if len(others) > 1 else [others]:
        arrays: dict[str, Array] = {}
        for name, index in (axis, *group):
            x = arrays.get(name, specimen.values[name])
            arrays[name] = resized(x, index, x.shape[index] // factor)
        yield with_values(specimen.case, arrays)


def _axes_of_length(specimen: Specimen, length: int) -> list[Axis]:
    leaves = _leaves(specimen).items()
    return [(name, axis) for name, x in leaves for axis, n in enumerate(x.shape) if n == length]


def _with_length(
    specimen: Specimen, axes: Sequence[Axis], old: int, new: int, start: int
) -> Iterator[Case]:
    """The axes at a new length: alone, then with a number that follows the length."""
    arrays: dict[str, Array] = {}
    for name, axis in axes:
        x = arrays.get(name, specimen.values[name])
        arrays[name] = resized(x, axis, new, start)
        if name in specimen.parameters and not x.size:
            arrays[name] = np.zeros_like(arrays[name])
    draft = with_values(specimen.case, arrays)
    yield draft
    for numbers in numbers_of(specimen):
        if numbers.leaf not in arrays and not numbers.names_axes:
            for index, entry in enumerate(numbers.entries):
                if entry == old:
                    yield numbers.set(draft, numbers.replaced(index, new))
                elif old and entry > 0 and entry % old == 0:
                    yield numbers.set(draft, numbers.replaced(index, entry // old * new))
    indices = {name: arrays.get(name, x) for name, x in specimen.parameters.items()}
    for name, x in indices.items():
        if x.size and (x.max() >= new or x.min() < -new):
            yield with_values(draft, {name: np.asarray(np.clip(x, -new, new - 1))})


def drop_axes(specimen: Specimen) -> Iterator[Edit]:
    """Drop axes of length 1, and renumber or shorten the lists that speak of axes."""
    for name, x in _leaves(specimen).items():
        for axis in range(x.ndim if x.ndim > 1 else 0):
            if x.shape[axis] == 1:
                yield Edit((name, x.ndim, axis), _without_axis(specimen, name, axis))


def _without_axis(specimen: Specimen, name: str, axis: int) -> Iterator[Case]:
    leaves = _leaves(specimen)
    rank = leaves[name].ndim
    back = axis - rank
    aligned = [n for n, x in leaves.items() if x.ndim >= max(-back, 2) and x.shape[back] == 1]
    peers = [n for n in aligned if leaves[n].ndim == rank]
    for names in dict.fromkeys(map(tuple, (aligned, peers, [name]))):
        draft = _squeezed(specimen, names, back)
        lists = [numbers for numbers in numbers_of(specimen) if numbers.leaf not in names]
        renumbered = draft
        for numbers in lists:
            if numbers.names_axes and (entries := _renumbered(numbers.entries, axis, rank)):
                renumbered = numbers.set(renumbered, entries)
        # A list has entries for all axes, or for those after the batch and the channels.
        for skipped in (0, 2):
            shortened = _without_entries(
                specimen, renumbered, lists, axis - skipped, rank - skipped
            )
            if shortened is not renumbered:
                yield shortened
        yield renumbered
        if draft is not renumbered:
            yield draft


def _without_entries(
    specimen: Specimen, draft: Case, lists: list[Numbers], axis: int, count: int
) -> Case:
    for numbers in lists:
        per_axis = numbers.is_list and not numbers.names_axes
        if per_axis and (entries := _per_axis(numbers.entries, axis, count)):
            draft = numbers.set(draft, entries)
    for name, x in specimen.data.items():
        # Optional real operands, such as scales, are lists too.
        if (
            x.ndim == 1
            and specimen.slots[name][0].optional
            and (reals := _per_axis(tuple(x), axis, count))
        ):
            draft = with_values(draft, {name: np.array(reals, x.dtype)})
    return draft


def _squeezed(specimen: Specimen, names: Sequence[str], back: int) -> Case:
    ports = tuple(
        port._replace(shape=_deleted(port.shape, len(port.shape) + back))
        if port.name in names and port.shape
        else port
        for port in specimen.graph.inputs
    )
    arrays = {name: specimen.values[name].squeeze(back) for name in names}
    return with_values(with_graph(specimen.case, inputs=ports), arrays)


def _deleted(entries: tuple[T, ...], index: int) -> tuple[T, ...]:
    return (*entries[:index], *entries[index + 1 :])


def _renumbered(axes: tuple[int, ...], axis: int, rank: int) -> tuple[int, ...]:
    others = [n for n in axes if n not in (axis, axis - rank)]
    return tuple(n - (n > axis) + (n < axis - rank) for n in others)


def _per_axis(entries: tuple[T, ...], axis: int, count: int) -> tuple[T, ...]:
    """A list without the axis's entries, if it has one or two for each of `count` axes."""
    if axis < 0 or len(entries) not in (count, 2 * count):
        return ()
    return tuple(n for i, n in enumerate(entries) if i % count != axis)
