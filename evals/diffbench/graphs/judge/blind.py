"""How closely two correct tools must agree behind an operator that the judge lacks."""

from collections.abc import Iterator
from enum import Enum, auto

from onnx import AttributeProto, TensorProto

from diffbench.graphs.dtypes import FLOATS, FROM_ONNX
from diffbench.graphs.ir import DType, Graph, Node
from diffbench.graphs.judge.evaluation import Evaluation
from diffbench.graphs.judge.replay import QUANTIZERS
from diffbench.graphs.surgery import inferred_ports

_RANDOM = (
    *("Bernoulli", "Multinomial", "RandomNormal"),
    *("RandomNormalLike", "RandomUniform", "RandomUniformLike"),
)
_ROUNDERS = ("Ceil", "Floor", "Round", *QUANTIZERS)
# These jump only if they are given floats.
_CHOOSERS = (
    *("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Hardmax", "Less", "LessOrEqual"),
    *("Mod", "NonMaxSuppression", "NonZero", "Sign", "TopK", "Unique"),
)


class Agreement(Enum):
    CLOSE = auto()
    # Behind a jump, or an undecided value, which the judge cannot follow.
    ROUGH = auto()
    RANDOM = auto()


def agreements(graph: Graph, evaluation: Evaluation) -> dict[str, Agreement]:
    """For each output behind an unknown operator."""
    if not evaluation.unknown:
        return {}
    blind = graph.downstream(name for node in evaluation.unknown for name in node.outputs)
    dtypes = {name: port.dtype for name, port in inferred_ports(graph).items()}
    random, rough = set[str](), set(evaluation.doubtful)
    for node in graph.nodes:
        if any(map(_may_be_random, _with_nested(node))):
            random.update(node.outputs)
        source = node.inputs[0] if node.inputs else ""
        if source in blind and _jumps(node, dtypes.get(source)):
            rough.update(node.outputs)
        # ONNX does not fix the digits of a number that becomes a string.
        if node.op == "Cast" and node.attrs.get("to") == TensorProto.STRING:
            rough.update(node.outputs)
        if any(inner.op in _ROUNDERS for inner in _with_nested(node) if inner is not node):
            rough.update(node.outputs)
    found = dict.fromkeys(blind, Agreement.CLOSE)
    found |= dict.fromkeys(graph.downstream(rough), Agreement.ROUGH)
    found |= dict.fromkeys(graph.downstream(random), Agreement.RANDOM)
    return {port.name: found[port.name] for port in graph.outputs if port.name in blind}


def _with_nested(node: Node) -> Iterator[Node]:
    yield node
    for value in node.attrs.values():
        if isinstance(value, AttributeProto):
            for inner in (n for body in (value.g, *value.graphs) for n in body.node):
                attrs = {attribute.name: attribute for attribute in inner.attribute}
                yield from _with_nested(Node(inner.op_type, tuple(inner.input), (), attrs))


def _may_be_random(node: Node) -> bool:
    """A Dropout's third input can switch training on."""
    return node.op in _RANDOM or (node.op == "Dropout" and any(node.inputs[2:]))


def _jumps(node: Node, source: DType | None) -> bool:
    if source is not None and source not in FLOATS:
        return False
    if node.op == "Cast":
        target = FROM_ONNX.get(node.attrs.get("to", 0))
        return target is not None and target.kind in "biu"
    return node.op in _ROUNDERS or node.op in _CHOOSERS
