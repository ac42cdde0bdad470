"""What "simpler" means. Every accepted step lowers one key, so the search ends."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import defs

from diffbench.graphs.dtypes import FLOATS, NUMERIC, widen
from diffbench.graphs.ir import Array, DType, Node
from diffbench.graphs.reduction.specimen import Specimen
from diffbench.graphs.traits import ORDINARY_OPSET

# Where a failure needs some node but no particular one, it ends up with the first that will do.
STAND_INS = ("Identity", "Neg")
# Any other dtype comes after these.
PLAIN_DTYPES: tuple[DType, ...] = tuple(
    map(np.dtype, ("float32", "int64", "int32", "float64", "float16", "int8", "uint8"))
)
_SMALL = 9
_HUGE = 2.0**14
_MOST_VALUES_READ = 1 << 16


def is_simpler(a: Specimen, b: Specimen) -> bool:
    for ours, theirs in zip(_sort_key(a), _sort_key(b), strict=True):
        if ours != theirs:
            return bool(ours < theirs)
    return False


def _sort_key(specimen: Specimen) -> Iterator[Any]:
    """Lazy, because the first component settles every comparison between large graphs."""
    graph = specimen.graph
    nodes = graph.nodes
    yield len(nodes)
    yield sum(_rank(node.op, STAND_INS) for node in nodes)
    # Above the traits, since a newer opset may spell the same node with more operands.
    yield abs(graph.opset - ORDINARY_OPSET)
    # Also above them, so that no report rests on a model that bends the text.
    yield sum(
        schema.input(index).scalar and specimen.values[name].ndim > 0
        for _, node, schema in specimen.editable
        for index, name in enumerate(node.inputs)
        if index and name in specimen.values
    )
    yield sum(map(len, specimen.traits))
    yield len(graph.outputs)
    operands = [name for node in nodes for name in node.inputs if name]
    yield len(operands) + sum(len(node.outputs) + len(node.attrs) for node in nodes)
    yield len(operands) - len(set(operands))
    yield sum(not isinstance(n, int) for port in graph.inputs for n in port.shape or ())
    yield sum(_rank(x.dtype, PLAIN_DTYPES) for x in specimen.values.values())
    yield [
        word_place(node.op, graph.opset, name, value)
        for _, node, _ in specimen.editable
        for name, value in node.attrs.items()
        if isinstance(value, str)
    ]
    grades = [oddness(sample(x)) for x in specimen.data.values()]
    yield sum(len(set(grade[grade >= SPECIAL].tolist())) for grade in grades)
    # An arbitrary choice between equally plain spellings, so that it is always the same one.
    yield [sorted(traits) for traits in specimen.traits]
    leaves = [*specimen.data.values(), *specimen.parameters.values()]
    yield sum(x.size for x in leaves) + sum(map(sum, (x.shape for x in leaves)))
    numbers = [n for node in nodes for n in _numbers(node)]
    yield len(numbers)
    yield sum(map(_magnitude, numbers)) + sum(
        _magnitude(n) for x in specimen.parameters.values() for n in sample(x).tolist()
    )
    yield sum(int(grade.max(initial=0)) for grade in grades)


def _rank(item: object, preferred: tuple[object, ...]) -> int:
    return preferred.index(item) if item in preferred else len(preferred)


@lru_cache(maxsize=1024)
def word_place(op: str, opset: int, attribute: str, word: str) -> tuple[int, int, str]:
    """Orders an attribute's values as the specification names them, which is plainest first."""
    text = defs.get_schema(op, opset).attributes[attribute].description
    found = re.search(rf"\b{re.escape(word)}\b", text)
    return found.start() if found else len(text), len(word), word


def _numbers(node: Node) -> Iterator[float]:
    for value in node.attrs.values():
        entries = value if isinstance(value, tuple) else (value,)
        yield from (n for n in entries if isinstance(n, int | float))


def _magnitude(number: float) -> int:
    if isinstance(number, int):
        return 2 * abs(number) + (number < 0)
    return int(oddness(np.array(number)))


def sample(x: Array) -> Array:
    return x.reshape(-1)[:_MOST_VALUES_READ]


# The grades of `oddness`.
COUNTING, NEGATIVE, ZERO, QUARTERS, ORDINARY, SPECIAL = range(6)


def oddness(x: Array) -> Array:
    """A grade for each element. Each kind of special value has its own, from SPECIAL up."""
    if x.dtype not in NUMERIC:
        return np.zeros(x.shape, int)
    real = widen(x).astype(np.float64, copy=False)
    size = np.abs(real)
    with np.errstate(all="ignore"):
        grade = np.where(size > _SMALL, ORDINARY, np.where(real < 0, NEGATIVE, COUNTING))
        grade[size == 0] = ZERO
        if x.dtype in FLOATS:
            grade[(size % 1 > 0) & (size <= _SMALL)] = QUARTERS
            grade[size % 0.25 > 0] = ORDINARY
            grade[(size < 1 / _HUGE) & ((size > 0) | np.signbit(real))] = SPECIAL
        grade[size >= _HUGE] = SPECIAL + 1
        if not np.isfinite(size).all():
            grade[real == np.inf] = SPECIAL + 2
            grade[real == -np.inf] = SPECIAL + 3
            grade[np.isnan(real)] = SPECIAL + 4
    return grade
