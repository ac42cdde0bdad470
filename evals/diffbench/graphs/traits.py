"""The qualities of a node that a compiler's behaviour tends to hang on.

A node's traits are short phrases: its operator, "T=float16", "with B", "auto_pad=SAME_LOWER".
A phrase in brackets, such as "(rank 4)", is ordinary: it may help to predict a failure, but a
reduced model has it by default, so it says nothing about the cause. The others are notable, and
are part of a finding's signature: rewording one changes the IDs of findings.
"""

import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache

import numpy as np

from diffbench.graphs.declaration import DECLARED, OLDEST_OPSET
from diffbench.graphs.dtypes import FLOAT32, FLOATS, FROM_ONNX, INT64, INTEGERS
from diffbench.graphs.estimate import all_true
from diffbench.graphs.ir import Array, Case, DType, Node, Tensor
from diffbench.graphs.judge import Judge
from diffbench.graphs.schema import Schema, Slot, schema_of

Traits = frozenset[str]

# The reducer raises a model's opset no further, since ONNX Runtime loads nothing newer.
ORDINARY_OPSET = 28
DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
# A compiler learns the shapes of their results only at run time.
DATA_DEPENDENT = ("Compress", "NonZero", "Unique")
_INT32_LIMIT = 2**31
# Larger tensors are weights, and reading them would cost more than the rest of the node.
_MOST_VALUES_READ = 1 << 16


def node_traits(
    node: Node,
    opset: int,
    inputs: Sequence[Tensor | None],
    outputs: Sequence[Tensor],
    constant: Container[str],
    symbolic: Container[str],
    producers: Mapping[str, str],
) -> Traits:
    """`constant` names the initializers; `symbolic`, what follows a symbolic length.

    `producers` gives the operator that computes each result.
    """
    schema = None if node.domain else schema_of(node.op, opset)
    if schema is None:
        return frozenset([node.op])
    present = [x for x in inputs if x]
    traits = [node.op, *_revision_traits(node.op, opset)]
    if schema.attributes or node.attrs:
        traits += _attribute_traits(node, schema)
    for index, x in enumerate(inputs):
        if x:
            slot = schema.input(index)
            traits += _slot_traits(slot, x.dtype, len(x.shape), x.name in constant)
            if x.name in producers:
                traits.append(f"(after {producers[x.name]})")
            if x.value is not None and 0 < x.value.size <= _MOST_VALUES_READ:
                traits += _value_traits(slot, x.value)
    traits.append(f"({len(present)} inputs)")
    if len(node.outputs) > max(schema.output_counts.start, 1):
        traits.append("more outputs")
    if present and not present[0].shape:
        traits.append("scalar")
    if any(0 in x.shape for x in (*present, *outputs)):
        traits.append("empty")
    if any(x.name in symbolic for x in present):
        traits.append("symbolic")
        if any(x.shape and x.name not in symbolic for x in present):
            traits.append("(partly static)")
    if len({x.name for x in present}) < len(present):
        traits.append("repeated operand")
    if node.op in DECLARED and DECLARED[node.op].pointwise:
        shapes = [x.shape for i, x in enumerate(inputs) if x and not schema.input(i).optional]
        if len(shapes) > 1:
            traits.append("(elementwise pair)")
        if len(set(shapes)) > 1:
            traits.append("broadcast")
    return frozenset(traits)


def case_traits(case: Case, values: dict[str, Array] | None = None) -> list[Traits]:
    """Each node's traits. Pass the judge's `values` if they are at hand."""
    graph = case.graph
    values = Judge(case).values if values is None else values
    tensors = {name: Tensor(name, a.dtype, a.shape, a) for name, a in values.items()}
    constant = graph.constants.keys() - case.feeds.keys()
    symbolic = graph.downstream(
        port.name for port in graph.inputs if not all(isinstance(n, int) for n in port.shape or ())
    )
    symbolic |= graph.downstream(
        name for node in graph.nodes if node.op in DATA_DEPENDENT for name in node.outputs
    )
    producers = {name: node.op for node in graph.nodes for name in node.outputs}
    return [
        node_traits(
            node,
            graph.opset,
            [tensors.get(name) for name in node.inputs],
            [tensors[name] for name in node.outputs if name in tensors],
            constant,
            symbolic,
            producers,
        )
        for node in graph.nodes
    ]


@lru_cache(maxsize=4)
def judged_traits(judge: Judge) -> list[Traits]:
    """A campaign asks for each tool, and keeps thousands, so the phrases are shared."""
    return [frozenset(map(sys.intern, traits)) for traits in case_traits(judge.case, judge.values)]


def notable(traits: Iterable[str]) -> Traits:
    return frozenset(trait for trait in traits if not trait.startswith("("))


@cache
def _revision_traits(op: str, opset: int) -> tuple[str, ...]:
    """A node is "before" each later revision, so a bug's traits also cover older nodes."""
    schemas = (schema_of(op, n) for n in range(OLDEST_OPSET, ORDINARY_OPSET + 1))
    versions = sorted({schema.version for schema in schemas if schema})
    return tuple(f"before opset {n}" if n > opset else f"(since opset {n})" for n in versions)


def _attribute_traits(node: Node, schema: Schema) -> Iterator[str]:
    for name, value in node.attrs.items():
        if isinstance(value, np.ndarray):
            yield name if value.dtype == FLOAT32 else f"{name}={value.dtype}"
        elif value == schema.defaults.get(name):
            yield f"{name}=default"
        elif name == "equation":
            yield from _equation_traits(value)
        elif isinstance(value, str):
            yield f"{name}={value}"
        elif name in DTYPE_ATTRIBUTES and value in FROM_ONNX:
            yield f"{name}={FROM_ONNX[value]}"
        else:
            if name not in schema.required:
                yield name
            if isinstance(value, int):
                yield f"({name}={value})"
            numbers = value if isinstance(value, tuple) else (value,)
            if any(isinstance(n, int | float) and n < 0 for n in numbers):
                yield f"{name}<0"
    yield from (f"(no {name})" for name in schema.attributes if name not in node.attrs)


def _equation_traits(equation: str) -> Iterator[str]:
    operands, arrow, _ = equation.replace(" ", "").partition("->")
    terms = operands.replace(".", "").split(",")
    qualities = {
        "implicit output": not arrow,
        "ellipsis": "..." in equation,
        "capital letters": equation != equation.lower(),
        "diagonal": any(len(set(term)) < len(term) for term in terms),
    }
    return (quality for quality, holds in qualities.items() if holds)


@cache
def _slot_traits(slot: Slot, dtype: DType, rank: int, constant: bool) -> tuple[str, ...]:
    usual = next((usual for usual in (FLOAT32, INT64) if usual in slot.dtypes), None)
    typed = f"{slot.variable}={dtype}"
    traits = [f"({typed})" if dtype == usual or len(slot.dtypes) == 1 else typed]
    if dtype != usual:
        traits.append(f"({slot.variable} unusual)")
    if dtype in INTEGERS:
        sign = "unsigned" if dtype.kind == "u" else "signed"
        width = "wide" if dtype.itemsize >= 4 else "narrow"
        traits += [f"({slot.variable} {kind})" for kind in ("integer", sign, width)]
    if slot.optional:
        traits.append(f"with {slot.name}")
    origin = f"{slot.name} {'constant' if constant else 'variable'}"
    traits.append(f"({origin})" if constant == is_parameter(slot) else origin)
    return (*traits, f"({slot.name} rank {rank})")


@cache
def is_parameter(slot: Slot) -> bool:
    """Shapes, axes and indices, which exporters write as constants."""
    return all(dtype.name in ("int32", "int64") for dtype in slot.dtypes)


def _value_traits(slot: Slot, value: Array) -> Iterator[str]:
    if value.dtype in FLOATS:
        if not all_true(np.isfinite(value)):
            yield "NaN" if np.isnan(value).any() else "infinity"
    elif value.dtype.kind in "iu":
        lowest, highest = value.item(value.argmin()), value.item(value.argmax())
        if lowest < 0:
            yield f"{slot.name}<0" if is_parameter(slot) else f"({slot.name}<0)"
        if max(-lowest, highest) >= _INT32_LIMIT:
            yield "huge integer"
