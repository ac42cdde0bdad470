"""Checks the inputs that a user gives for a model, and makes up the others."""

from bisect import bisect_left
from collections.abc import Mapping
from math import inf, prod
from types import MappingProxyType

import numpy as np
import onnx

from diffbench.graphs.dtypes import BOOL, FLOATS, INTEGERS, LIMITS
from diffbench.graphs.formulas import Formula, formula
from diffbench.graphs.ir import Array, Case, Port, Shape
from diffbench.graphs.serde import nested_nodes, to_port

# Many exported models only work on one example, whatever they declare.
_BATCH = 1
# Long enough for attention to mix tokens, and short enough to judge in a second.
_SEQUENCE = 16
# Survives the five halvings of a typical image classifier.
_IMAGE_SIDE = 64
_COLOURS = 3
# A Loop must come round more than once to show that it carries its state.
_TRIPS = 3
_LONGEST_AXIS = 2**31
# These hand an index on to a lookup without changing it.
_KEEP_VALUES = (
    *("Cast", "Concat", "Expand", "Flatten", "Gather", "Identity"),
    *("Reshape", "Slice", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)
_LOOKUPS = frozenset(("Gather", "GatherElements"))


def complete_feeds(
    model: onnx.ModelProto,
    given: Mapping[str, Array],
    *,
    seed: int = 0,
    dims: Mapping[str, int] = MappingProxyType({}),
    max_bytes: float = inf,
) -> dict[str, Array]:
    """A value for each input that needs one, in the model's order. `dims` sets symbolic lengths.

    Raises ValueError, with one line, if something given does not suit the model. It reads only the
    shapes of initializers, so their data need not be loaded. The inputs, and the outputs as far as
    they are declared, may each take `max_bytes`.
    """
    ports = {info.name: to_port(info) for info in model.graph.input}
    defaulted = {tensor.name for tensor in model.graph.initializer}
    lengths = _checked_dims(ports, dims)
    for name, array in given.items():
        if name not in ports:
            expected = ", ".join(n for n in ports if n not in defaulted) or "none"
            raise ValueError(f"the model has no input {name!r}; its inputs are: {expected}")
        _check(ports[name], array, lengths)
    needed = [port for name, port in ports.items() if name in given or name not in defaulted]
    _solve_formulas(lengths)
    shapes = {
        p.name: given[p.name].shape if p.name in given else _shape(p, lengths) for p in needed
    }
    _check_size(
        "inputs", [port._replace(shape=shapes[port.name]) for port in needed], lengths, max_bytes
    )
    _check_size("outputs", list(map(to_port, model.graph.output)), lengths, max_bytes)
    rng = np.random.default_rng(seed)
    return {
        p.name: given[p.name] if p.name in given else _make_up(model.graph, p, shapes[p.name], rng)
        for p in needed
    }


def fits(port: Port, array: Array) -> bool:
    """Whether the array has the declared dtype and shape."""
    try:
        _check(port, array, {})
    except ValueError:
        return False
    return True


def broken_formula(case: Case) -> str:
    """How the inputs contradict a derived length. Exporters mislabel some, so this is allowed."""
    lengths = case.symbolic_lengths()
    _solve_formulas(lengths)
    for symbol, length in lengths.items():
        derived = formula(symbol)
        if derived and derived.names <= lengths.keys() and derived.value(lengths) != length:
            return f"{symbol} should be {derived.value(lengths)}, not {length}"
    return ""


def _solve_formulas(lengths: dict[str, int]) -> None:
    """If `2*batch` is 6, batch is 3."""
    for symbol, length in list(lengths.items()):
        if (derived := formula(symbol)) and len(unknown := derived.names - lengths.keys()) == 1:
            (name,) = unknown
            lengths[name] = _least_reaching(derived, name, lengths, length)


def _least_reaching(derived: Formula, name: str, known: Mapping[str, int], length: int) -> int:
    def value(candidate: int) -> int:
        return derived.value({**known, name: candidate})

    return bisect_left(range(_LONGEST_AXIS), length, key=value)


def _check_size(kind: str, ports: list[Port], lengths: Mapping[str, int], limit: float) -> None:
    size = sum(
        port.dtype.itemsize
        * prod(n if isinstance(n, int) else lengths.get(n or "", 1) for n in port.shape)
        for port in ports
        if port.dtype is not None and port.shape is not None
    )
    if size > limit:
        raise ValueError(
            f"its {kind} take {size / 2**20:,.0f} MiB, and diffbench carries at most "
            f"{limit / 2**20:,.0f} MiB in one call"
        )


def _checked_dims(ports: Mapping[str, Port], dims: Mapping[str, int]) -> dict[str, int]:
    symbols = {n for port in ports.values() for n in port.shape or () if isinstance(n, str)}
    symbols |= {name for derived in map(formula, symbols) if derived for name in derived.names}
    for symbol, length in dims.items():
        if symbol not in symbols:
            known = ", ".join(sorted(symbols)) or "none"
            raise ValueError(f"the model has no dimension {symbol!r}; its dimensions are: {known}")
        if length < 0:
            raise ValueError(f"dimension {symbol!r} must be at least 0, not {length}")
    return dict(dims)


def _check(port: Port, array: Array, lengths: dict[str, int]) -> None:
    """Also records the symbolic lengths that the array fixes."""
    is_text = port.dtype is not None and port.dtype.kind == "O" and array.dtype.kind in "OSU"
    if port.dtype is not None and array.dtype != port.dtype and not is_text:
        raise ValueError(f"input {port.name!r} must have dtype {port.dtype}, not {array.dtype}")
    if port.shape is None:
        return
    declared = ", ".join("?" if n is None else str(n) for n in port.shape)
    problem = f"input {port.name!r} must have shape [{declared}], not {list(array.shape)}"
    if len(port.shape) != array.ndim:
        raise ValueError(problem)
    for expected, actual in zip(port.shape, array.shape, strict=True):
        if isinstance(expected, int) and expected != actual:
            raise ValueError(problem)
        if isinstance(expected, str) and lengths.setdefault(expected, actual) != actual:
            raise ValueError(f"{problem}: {expected} is already {lengths[expected]}")


def _shape(port: Port, lengths: dict[str, int]) -> Shape:
    if port.dtype is None or port.shape is None:
        raise ValueError(f"cannot make up input {port.name!r}: it is not a tensor of known rank")
    shape = []
    for axis, declared in enumerate(port.shape):
        if isinstance(declared, int):
            shape.append(declared)
        elif declared:
            shape.append(_symbolic_length(port, axis, declared, lengths))
        else:
            shape.append(_usual_length(port, axis, ""))
    return tuple(shape)


def _symbolic_length(port: Port, axis: int, symbol: str, lengths: dict[str, int]) -> int:
    if symbol in lengths or not (derived := formula(symbol)):
        return lengths.setdefault(symbol, _usual_length(port, axis, symbol.lower()))
    length = derived.value({n: _symbolic_length(port, axis, n, lengths) for n in derived.names})
    if length < 0:
        raise ValueError(f"dimension {symbol!r} comes to {length}; set what it depends on")
    return lengths.setdefault(symbol, length)


def _usual_length(port: Port, axis: int, symbol: str) -> int:
    rank = len(port.shape or ())
    if "batch" in symbol:
        return _BATCH
    if "seq" in symbol:
        return _SEQUENCE
    if "channel" in symbol:
        return _COLOURS
    if axis == 0 and rank > 1:
        return _BATCH
    if rank == 4:
        return _COLOURS if axis == 1 else _IMAGE_SIDE
    return _SEQUENCE


def _make_up(graph: onnx.GraphProto, port: Port, shape: Shape, rng: np.random.Generator) -> Array:
    name, dtype = port.name.lower(), port.dtype
    if dtype not in FLOATS and dtype not in INTEGERS and dtype != BOOL:
        raise ValueError(f"cannot make up input {port.name!r}: it does not hold real numbers")
    for loop in (node for node in nested_nodes(graph) if node.op_type == "Loop"):
        # Its first inputs are the number of trips, and whether to begin.
        if port.name in loop.input[:2]:
            return np.full(shape, _TRIPS).astype(dtype)
    if "mask" in name:
        return np.ones(shape, dtype)
    if dtype in FLOATS:
        return np.asarray(rng.standard_normal(shape)).astype(dtype)
    if "token_type" in name or "segment" in name:
        return np.zeros(shape, dtype)
    rows = _table_rows(graph, port.name)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]) % (rows or shape[-1]), shape).astype(dtype)
    # Bytes are pixels or quantized values. Of any other integer, 0 and 1 are the safest guesses.
    bound = rows or (256 if dtype.itemsize == 1 else 2)
    bound = min(bound, int(LIMITS[dtype].largest) + 1)
    least = int(dtype != BOOL and bound > 1 and _divides(graph, port.name))
    return np.asarray(rng.integers(least, bound, shape), dtype)


def _divides(graph: onnx.GraphProto, name: str) -> bool:
    carriers = {name}
    for node in nested_nodes(graph):
        if node.op_type in ("Div", "Mod") and not carriers.isdisjoint(node.input[1:]):
            return True
        if node.op_type in _KEEP_VALUES and not carriers.isdisjoint(node.input[:1]):
            carriers.update(node.output)
    return False


def _table_rows(graph: onnx.GraphProto, name: str) -> int | None:
    """The length of the shortest table that the input indexes."""
    shapes: dict[str, tuple[int | str | None, ...]] = {
        info.name: to_port(info).shape or () for info in graph.input
    }
    shapes.update((tensor.name, tuple(tensor.dims)) for tensor in graph.initializer)
    carriers, rows = {name}, []
    for node in graph.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            shapes[node.output[0]] = tuple(attributes["value"].t.dims)
        if not node.input or not node.output:
            continue
        source = node.input[0]
        if node.op_type in ("Cast", "DequantizeLinear", "Identity") and source in shapes:
            shapes[node.output[0]] = shapes[source]
        if node.op_type in _LOOKUPS and not carriers.isdisjoint(node.input[1:]):
            table = shapes.get(source, ())
            axis = attributes["axis"].i if "axis" in attributes else 0
            if -len(table) <= axis < len(table) and isinstance(length := table[axis], int):
                rows.append(length)
        elif node.op_type in _KEEP_VALUES and source in carriers:
            carriers.add(node.output[0])
    return min(rows, default=None)
