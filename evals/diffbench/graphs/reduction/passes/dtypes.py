"""Moves tensors toward float32, or else toward the plainest type of their kind."""

from collections.abc import Collection, Iterator
from functools import partial

import numpy as np

from diffbench.graphs.dtypes import FLOATS, FROM_ONNX, LIMITS, NUMERIC, TO_ONNX, widen
from diffbench.graphs.ir import Array, Case, DType
from diffbench.graphs.reduction.drafting import plain_values, with_attribute, with_values
from diffbench.graphs.reduction.order import PLAIN_DTYPES
from diffbench.graphs.reduction.specimen import Edit, Specimen
from diffbench.graphs.traits import DTYPE_ATTRIBUTES

# What fixes a dtype: a leaf, by its name, or an attribute, by its node's position and its name.
Source = str | tuple[int, str]


def change_dtypes(specimen: Specimen) -> Iterator[Edit]:
    """All tensors of one type together, then each set that a node's schema ties together."""
    sources = _sources(specimen)
    for dtype in dict.fromkeys(sources.values()):
        group = [source for source, found in sources.items() if found == dtype]
        parts = _tied(specimen, group)
        for part in [group, *parts] if len(parts) > 1 else [group]:
            for target in _plainer(dtype):
                able = tuple(s for s in part if _allows(specimen, s, target))
                if able:
                    # Some operators tie different types together, such as by their size.
                    everything = [s for s in sources if _allows(specimen, s, target)]
                    choices = (
                        [able, everything]
                        if part is group and len(everything) > len(able)
                        else [able]
                    )
                    yield Edit((able, target), map(partial(_retyped, specimen, target), choices))


def _plainer(dtype: DType) -> Iterator[DType]:
    for target in PLAIN_DTYPES:
        if target == dtype:
            return
        if target == PLAIN_DTYPES[0] or (target in FLOATS) == (dtype in FLOATS):
            yield target


def _sources(specimen: Specimen) -> dict[Source, DType]:
    sources: dict[Source, DType] = {name: specimen.values[name].dtype for name in specimen.slots}
    for position, node, _ in specimen.editable:
        for name, value in node.attrs.items():
            if isinstance(value, np.ndarray):
                sources[position, name] = value.dtype
            elif name in DTYPE_ATTRIBUTES and value in FROM_ONNX:
                sources[position, name] = FROM_ONNX[value]
    return {source: dtype for source, dtype in sources.items() if dtype in NUMERIC}


def _tied(specimen: Specimen, group: list[Source]) -> list[list[Source]]:
    parts: dict[object, list[Source]] = {}
    for source in group:
        variable = specimen.slots[source][0].variable if isinstance(source, str) else source
        parts.setdefault(variable, []).append(source)
    return list(parts.values())


def _allows(specimen: Specimen, source: Source, dtype: DType) -> bool:
    return not isinstance(source, str) or all(dtype in s.dtypes for s in specimen.slots[source])


def _retyped(specimen: Specimen, dtype: DType, sources: Collection[Source]) -> Case:
    arrays = {s: _converted(specimen.values[s], dtype) for s in sources if isinstance(s, str)}
    draft = with_values(specimen.case, arrays)
    for source in sources:
        if not isinstance(source, str):
            position, name = source
            old = specimen.graph.nodes[position].attrs[name]
            new = _converted(old, dtype) if isinstance(old, np.ndarray) else TO_ONNX[dtype]
            draft = with_attribute(draft, position, name, new)
    return draft


def _converted(x: Array, dtype: DType) -> Array:
    """The same numbers, with plain ones for those that do not fit."""
    wide, limits = widen(x), LIMITS[dtype]
    real = wide.astype(np.float64)
    misfit = np.isfinite(real) & ((real < limits.lowest) | (real >= limits.largest + 1))
    with np.errstate(all="ignore"):
        return np.where(misfit, plain_values(dtype, x.shape), wide.astype(dtype))
