"""Lays a small ONNX graph out in rows, from its inputs down to its outputs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

# An unreduced model may have more, and is then easier to read as text.
MOST_NODES = 40
_MOST_LINES = 6
_MOST_CHARACTERS = 34
_MOST_ELEMENTS = 6
# In pixels, for the style sheet's 12px monospace.
_CHARACTER, _LINE, _PADDING, _GAP, _ROW_GAP = 7.3, 16, 10, 16, 34


@dataclass(eq=False)
class Box:
    # "input", "constant", "node", "output", or nothing for a bend in an edge that passes a row.
    kind: str
    lines: list[str]
    sources: list["Box"] = field(default_factory=list)
    row: int = 0
    # Of its centre, and of its top.
    x: float = 0
    y: float = 0

    def __post_init__(self) -> None:
        if len(self.lines) > _MOST_LINES:
            self.lines[_MOST_LINES - 1 :] = ["…"]
        cut = _MOST_CHARACTERS
        self.lines = [line if len(line) <= cut else line[: cut - 1] + "…" for line in self.lines]
        self.width = round(max(map(len, self.lines), default=-2) * _CHARACTER) + 2 * _PADDING
        self.height = len(self.lines) * _LINE + _PADDING


class Diagram(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    # Each an SVG path, and whether it ends at a box.
    edges: list[tuple[str, bool]]


def diagram(model: bytes) -> Diagram | None:
    """None for a model that is too large to draw, or is no model."""
    try:
        graph = onnx.load_model_from_string(model).graph
    except DecodeError:
        return None
    if not 0 < len(graph.node) <= MOST_NODES:
        return None
    rows = _rows(_boxes(graph))
    _place(rows)
    boxes = [box for row in rows for box in row]
    edges = [
        (_edge(box, port), bool(box.kind)) for box in boxes for port in range(len(box.sources))
    ]
    width = max(box.x + box.width / 2 for box in boxes) + 2
    height = max(box.y + box.height for box in boxes) + 2
    return Diagram(width, height, [box for box in boxes if box.kind], edges)


def _boxes(graph: onnx.GraphProto) -> list[Box]:
    """Each after its sources. An input or a constant that nothing reads is left out."""
    made = {port.name: Box("input", _port(port)) for port in graph.input}
    made |= {tensor.name: Box("constant", _constant(tensor)) for tensor in graph.initializer}
    boxes = []
    for node in graph.node:
        sources = [made[name] for name in node.input if name in made]
        boxes.append(Box("node", [str(node.op_type), *map(_attribute, node.attribute)], sources))
        made |= dict.fromkeys(filter(None, node.output), boxes[-1])
    boxes += [Box("output", _port(p), [made[p.name]]) for p in graph.output if p.name in made]
    leaves = (source for box in boxes for source in box.sources if source.kind != "node")
    return [*dict.fromkeys(leaves), *boxes]


def _rows(boxes: list[Box]) -> list[list[Box]]:
    readers = defaultdict(list)
    for box in boxes:
        box.row = max((source.row + 1 for source in box.sources), default=0)
        for source in box.sources:
            readers[source].append(box.row)
    for box in boxes:
        if not box.sources and readers[box]:
            box.row = max(min(readers[box]) - 1, 0)
    rows: list[list[Box]] = [[] for _ in range(max(box.row for box in boxes) + 1)]
    for box in boxes:
        for port, source in enumerate(box.sources):
            for row in range(source.row + 1, box.row):
                box.sources[port] = Box("", [], [box.sources[port]], row)
    # From the bottom up, each row follows the order in which the next reads it: few edges cross.
    for box in boxes:
        if not readers[box]:
            rows[box.row].append(box)
    for below, above in pairwise(reversed(rows)):
        above[:0] = dict.fromkeys(source for box in below for source in box.sources)
    return rows


def _place(rows: list[list[Box]]) -> None:
    top = 2
    for row in rows:
        height = max(box.height for box in row)
        for box in row:
            box.height = box.height if box.kind else height
            box.y = top + (height - box.height) / 2
        top += height + _ROW_GAP
    _pack(rows[-1], [0] * len(rows[-1]))
    for below, above in pairwise(reversed(rows)):
        wishes = [[b.x for b in below if box in b.sources] or [below[-1].x] for box in above]
        _pack(above, list(map(fmean, wishes)))
    left = min(box.x - box.width / 2 for row in rows for box in row) - 2
    for row in rows:
        for box in row:
            box.x = round(box.x - left, 1)


def _pack(row: list[Box], wishes: list[float]) -> None:
    """Side by side, and on average where they wish to be."""
    row[0].x = wishes[0]
    for (left, box), wish in zip(pairwise(row), wishes[1:], strict=True):
        box.x = max(wish, left.x + (left.width + box.width) / 2 + _GAP)
    shift = fmean(box.x for box in row) - fmean(wishes)
    for box in row:
        box.x -= shift


def _edge(box: Box, port: int) -> str:
    """Operands arrive in their order, from left to right."""
    source = box.sources[port]
    x = box.x + box.width * ((port + 1) / (len(box.sources) + 1) - 0.5)
    start, bend = source.y + source.height, box.y - _ROW_GAP / 2
    curve = f"M{source.x:g},{start:g} C{source.x:g},{bend:g} {x:g},{bend - 6:g} {x:g},{box.y - 6:g}"
    return f"{curve} V{box.y + (0 if box.kind else box.height):g}"


def _typed(code: int, dimensions: Iterable[object]) -> str:
    known = code in onnx.TensorProto.DataType.values()
    dtype = onnx.TensorProto.DataType.Name(code).lower() if known and code else "?"
    return f"{dtype}[{','.join(map(str, dimensions))}]"


def _port(port: onnx.ValueInfoProto) -> list[str]:
    tensor = port.type.tensor_type
    shape = [
        d.dim_value if d.HasField("dim_value") else d.dim_param or "?" for d in tensor.shape.dim
    ]
    return [str(port.name), _typed(tensor.elem_type, shape if tensor.HasField("shape") else ["…"])]


def _constant(tensor: onnx.TensorProto) -> list[str]:
    lines = [str(tensor.name), _typed(tensor.data_type, tensor.dims)]
    # `to_array` would open whatever file an external tensor names.
    if onnx.external_data_helper.uses_external_data(tensor):
        return lines
    try:
        values = onnx.numpy_helper.to_array(tensor).ravel()
    except (ValueError, TypeError, KeyError):
        return lines
    return [*lines, ", ".join(map(str, values))] if 0 < values.size <= _MOST_ELEMENTS else lines


def _attribute(attribute: onnx.AttributeProto) -> str:
    value = "" if attribute.ref_attr_name else onnx.helper.get_attribute_value(attribute)
    items = ",".join(map(_item, value)) if isinstance(value, list) else None
    return f"{attribute.name}={_item(value) if items is None else f'[{items}]'}"


def _item(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, onnx.TensorProto):
        return _constant(value)[-1]
    return f"{value:g}" if isinstance(value, float) else str(value) if type(value) is int else "…"
