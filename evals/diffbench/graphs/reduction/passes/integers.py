"""Simplifies the integers in attributes and parameters: axes, pads, strides, shapes, indices."""

from collections.abc import Iterator, Sequence

import numpy as np

from diffbench.graphs.ir import Case
from diffbench.graphs.reduction.drafting import resized, with_attribute, with_values
from diffbench.graphs.reduction.repairs import Numbers, numbers_of
from diffbench.graphs.reduction.specimen import Edit, Specimen

_HUGE = 2**31


def remove_signs(specimen: Specimen) -> Iterator[Edit]:
    """Spell out what a negative or huge number stands for, such as an axis counted from the end."""
    for position, node, _ in specimen.editable:
        for name, value in node.attrs.items():
            if isinstance(value, float) and value < 0:
                yield Edit(
                    (node.outputs[0], name), [with_attribute(specimen.case, position, name, -value)]
                )
    for numbers in numbers_of(specimen):
        if any(not 0 <= n < _HUGE for n in numbers.entries):
            yield Edit(_label(specimen, numbers), _spelled_out(specimen, numbers))
    for name, x in specimen.parameters.items():
        if x.size and x.min() < 0:
            yield Edit(name, [with_values(specimen.case, {name: np.zeros_like(x)})])


def _spelled_out(specimen: Specimen, numbers: Numbers) -> Iterator[Case]:
    node, entries = specimen.graph.nodes[numbers.position], numbers.entries
    before, after = (
        specimen.values[name].shape for name in (node.inputs or node.outputs)[:1] + node.outputs[:1]
    )
    options: list[Sequence[int]] = []
    if numbers.names_axes:
        # Axes that are inserted count from the end of the result.
        ranks = sorted({len(before), len(after)}, reverse=True)
        options += [[n + rank if n < 0 else n for n in entries] for rank in ranks]
    else:
        if len(entries) == len(after):
            options.append([m if n < 0 else n for n, m in zip(entries, after, strict=True)])
        longest = max(before, default=1)
        options.append([min(n, longest) if n >= 0 else max(n + longest, 0) for n in entries])
    options += [[n if 0 <= n < _HUGE else plain for n in entries] for plain in (1, 0)]
    for option in options:
        yield numbers.set(specimen.case, tuple(option))


def drop_entries(specimen: Specimen) -> Iterator[Edit]:
    """Shorten a list whose length is free, with the lists that run parallel to it."""
    lists = [numbers for numbers in numbers_of(specimen) if numbers.is_list]
    for numbers in lists:
        count = len(numbers.entries)
        if count > 1 and (numbers.leaf or numbers.name == "axes"):
            for index in reversed(range(count)):
                drafts = _without_entry(specimen, numbers, lists, index)
                yield Edit((_label(specimen, numbers), count, index), drafts)


def _without_entry(
    specimen: Specimen, numbers: Numbers, lists: list[Numbers], index: int
) -> Iterator[Case]:
    case, entries, count = specimen.case, numbers.entries, len(numbers.entries)
    together = case
    for other in lists:
        if other.position == numbers.position and len(other.entries) in (count, 2 * count):
            rest = tuple(n for i, n in enumerate(other.entries) if i % count != index)
            together = other.set(together, rest)
    yield together
    if index and not numbers.names_axes:
        # A target shape keeps its product.
        merged = (*entries[: index - 1], entries[index - 1] * entries[index], *entries[index + 1 :])
        if abs(merged[index - 1]) < _HUGE:
            yield numbers.set(case, merged)


def lower_numbers(specimen: Specimen) -> Iterator[Edit]:
    """Move each entry toward 0, or toward 1 where 0 is not allowed."""
    for numbers in numbers_of(specimen):
        _, _, schema = next(item for item in specimen.editable if item[0] == numbers.position)
        for index, entry in enumerate(numbers.entries):
            for target in _lower(entry):
                # That would be dropping the attribute, which has been tried.
                if numbers.leaf is None and target == schema.defaults.get(numbers.name):
                    continue
                # In a target shape 0 is special, and may copy the input's length.
                if target == 0 and numbers.name in ("shape", "size"):
                    continue
                label = (_label(specimen, numbers), len(numbers.entries), index, target)
                yield Edit(label, _lowered(specimen, numbers, index, target))


def _lower(entry: int) -> list[int]:
    sign = -1 if entry < 0 else 1
    return [sign * n for n in (0, 1, 2, 3) if n < abs(entry)]


def _lowered(specimen: Specimen, numbers: Numbers, index: int, target: int) -> Iterator[Case]:
    draft, entry = (
        numbers.set(specimen.case, numbers.replaced(index, target)),
        numbers.entries[index],
    )
    yield draft
    if target > 0 and not numbers.names_axes:
        # The entry may be a length, or a factor of one, as a kernel's size or a target shape is.
        for name in specimen.graph.nodes[numbers.position].inputs:
            if (x := specimen.data.get(name)) is not None:
                for axis, n in reversed(list(enumerate(x.shape))):
                    if n and n % entry == 0:
                        yield with_values(draft, {name: resized(x, axis, n // entry * target)})


def _label(specimen: Specimen, numbers: Numbers) -> tuple[str, str]:
    return specimen.graph.nodes[numbers.position].outputs[0], numbers.name
