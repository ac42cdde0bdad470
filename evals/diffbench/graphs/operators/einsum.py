"""Einsum."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from diffbench.graphs.builder import MAX_ELEMENTS, Builder
from diffbench.graphs.declaration import Call, Draft, declare
from diffbench.graphs.dtypes import FLOATS
from diffbench.graphs.errors import Unknown, Unspecified, require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.batches import affordable
from diffbench.graphs.rules.precision import coarsest
from diffbench.graphs.rules.shapes import broadcast

Labels = tuple[int, ...]

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
_ELLIPSIS = "..."
_MOST_LABELS = 52  # NumPy's limit


@lru_cache(maxsize=1024)
def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[list[Labels], Labels, int]:
    """The labels of each input and of the output, and how many of the lowest are the ellipsis."""
    left, explicit, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(all(map(_TERM.fullmatch, [*terms, result])), "the equation is malformed")
    require(len(terms) == len(ranks), "each input needs one term")
    spans = set()
    for term, rank in zip(terms, ranks, strict=True):
        spare = rank - len(term.replace(_ELLIPSIS, ""))
        require(spare >= 0 if _ELLIPSIS in term else not spare, "a term does not suit its input")
        spans |= {spare} if _ELLIPSIS in term else set()
    span, counts = max(spans, default=0), Counter(filter(str.isalpha, left))
    if not explicit:
        result = _ELLIPSIS + "".join(sorted(c for c in counts if counts[c] == 1))
    if len(spans) > 1 or (span and _ELLIPSIS not in result):
        raise Unspecified("tools differ on ellipses of different ranks, or that are summed")
    kept = result.replace(_ELLIPSIS, "")
    require(len(set(kept) & set(counts)) == len(kept), "an output label is new or repeated")
    if span + len(counts) > _MOST_LABELS:
        raise Unknown("Einsum")
    numbers: dict[str, Labels] = {c: (n,) for n, c in enumerate(counts, span)}
    numbers["."] = tuple(range(span))

    def labels(term: str) -> Labels:
        return tuple([n for c in term.replace(_ELLIPSIS, ".") for n in numbers[c]])

    return [labels(term) for term in terms], labels(result), span


def _lengths(call: Call, shapes: Sequence[Shape]) -> tuple[dict[int, int], Labels]:
    terms, result, span = _parse(call["equation"], tuple(map(len, shapes)))
    lengths: dict[int, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, length in zip(term, shape, strict=True):
            earlier = lengths.get(label, length)
            (lengths[label],) = broadcast((earlier,), (length,))
            if label >= span and earlier != length:
                raise Unspecified("the text lets only an ellipsis broadcast")
    return lengths, result


def _draw(b: Builder) -> Draft:
    x = b.operand(max_rank=5)
    unused = b.sample("ijklmnopqrAB" if b.chance(0.2) else "ijklmnopqrst", 12)
    dotted = b.chance(0.3)
    span = b.integer(0, x.rank) if dotted else 0
    start = b.choice((0, 0, b.integer(0, x.rank - span)))
    batch = x.shape[start : start + span]
    lengths: dict[str, int] = {}
    first = []
    for length in x.shape[:start] + x.shape[start + span :]:
        diagonal = [c for c in lengths if lengths[c] == length]
        first.append(b.choice(diagonal) if diagonal and b.chance(0.25) else unused.pop())
        lengths[first[-1]] = length

    def spell(labels: list[str], position: int) -> str:
        return "".join([*labels[:position], _ELLIPSIS * dotted, *labels[position:]])

    inputs, terms = [x], [spell(first, start)]
    for _ in range(b.choice((0, 1, 1, 1, 2))):
        labels = b.sample(list(lengths), b.integer(0, min(len(lengths), 3)))
        if b.chance(0.7):
            labels.insert(b.integer(0, len(labels)), label := unused.pop())
            lengths[label] = affordable(b.length(), *[n or 1 for n in (*batch, *lengths.values())])
        narrowed = [1 if b.chance(0.2) else n for n in batch]
        inputs.append(b.shaped(x.dtype, (*narrowed, *[lengths[c] for c in labels])))
        terms.append(spell(labels, 0))
    equation = b.choice((",", ",", ", ")).join(terms)
    if not equation or b.chance(0.75):
        kept = b.sample(list(lengths), b.integer(0, min(len(lengths), 4)))
        equation += b.choice(("->", "->", " -> ")) + spell(kept, b.choice((0, 0, len(kept))))
    return Draft(inputs, {"equation": equation})


def _shape(call: Call, *inputs: Tensor) -> Shape:
    lengths, result = _lengths(call, [x.shape for x in inputs])
    return tuple([lengths[label] for label in result])


def _einsum(call: Call, *inputs: Array) -> Any:
    terms, result, _ = _parse(call["equation"], tuple([x.ndim for x in inputs]))
    operands: list[Any] = [item for pair in zip(inputs, terms, strict=True) for item in pair]
    # Planning the order costs more than a small contraction does.
    large = inputs[0].dtype in FLOATS and max(x.size for x in inputs) > MAX_ELEMENTS
    return np.einsum(*operands, result, optimize=large)


def _error(call: Call, y: Array, *inputs: Estimate) -> Any:
    lengths, result = _lengths(call, [x.value.shape for x in inputs])
    terms = prod(length for label, length in lengths.items() if label not in result)
    sizes = [np.abs(x.value) for x in inputs]
    error = rounding.summation(call, _einsum(call, *sizes), terms) * max(len(inputs) - 1, 1)
    if len(inputs) == 1:
        return error * (terms > 1)
    # In whatever order the operands are contracted, no partial result exceeds this.
    peak = _einsum(call, *[np.maximum(size, 1) for size in sizes])
    if call.dtype in FLOATS:
        error = error + peak * (coarsest(call.dtype).floor / call.limits.epsilon)
    return rounding.unless_overflowing(call, error, peak)


def _reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    ones = [np.ones(mask.shape) for mask in masks]
    return _einsum(call, *[mask + 1.0 for mask in masks]) > _einsum(call, *ones)


declare("Einsum", draw=_draw, shape=_shape, meaning=_einsum, error=_error, reach=_reach, wraps=True)
