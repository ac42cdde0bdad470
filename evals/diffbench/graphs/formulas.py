"""Symbolic lengths that exporters derive from others, such as `2*batch` or `past + length`."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

# A dash with no spaces around it is part of a name, as in "batch-size".
_OPERATOR = re.compile(r"[*+]|//| - ")
# Keeps Python's parser far from its limits of depth.
_LONGEST = 100
_OPERATIONS: Mapping[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: lambda a, b: a // b if b else 0,
}


class Formula(NamedTuple):
    names: frozenset[str]
    value: Callable[[Mapping[str, int]], int]


def formula(symbol: str) -> Formula | None:
    """None for a mere name, and for anything but whole-number arithmetic on names."""
    if len(symbol) > _LONGEST or not _OPERATOR.search(symbol):
        return None
    try:
        return _read(ast.parse(symbol, mode="eval").body)
    except (SyntaxError, ValueError):
        return None


def _read(term: ast.expr) -> Formula:
    match term:
        case ast.Name(name):
            return Formula(frozenset([name]), operator.itemgetter(name))
        case ast.Constant(int(number)):
            return Formula(frozenset(), lambda lengths: number)
        case ast.BinOp(left, op, right) if type(op) in _OPERATIONS:
            a, b, apply = _read(left), _read(right), _OPERATIONS[type(op)]
            return Formula(a.names | b.names, lambda known: apply(a.value(known), b.value(known)))
    raise ValueError
