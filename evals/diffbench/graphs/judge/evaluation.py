"""Evaluates a whole graph, holding each tensor only while a later node needs it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from diffbench.graphs.dtypes import NUMERIC
from diffbench.graphs.errors import Invalid, Unknown, Unspecified
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.inference import resolve
from diffbench.graphs.ir import Case, Node, reads
from diffbench.graphs.judge.noise import Noise
from diffbench.graphs.judge.step import Inputs, estimate_leaf, evaluate_node
from diffbench.graphs.old_forms import old_form

# A generated model's results fit, and need not be computed again for `Judge.values`.
_KEPT_ELEMENTS = 1 << 18


@dataclass
class Evaluation:
    # A tensor that has no estimate is wholly undecided, its shape included.
    estimates: dict[str, Estimate] = field(default_factory=dict)
    # Every result, unless together they are large.
    intermediates: dict[str, Estimate] | None = field(default_factory=dict)
    unknown: list[Node] = field(default_factory=list)
    # The results that have an undecided element, in the graph's order.
    doubtful: list[str] = field(default_factory=list)
    invalid: str | None = None


def evaluate(
    case: Case,
    keep: Collection[str],
    noise: Noise | None,
    adjust: Callable[[Node, Inputs, list[Estimate]], list[Estimate]] | None = None,
) -> Evaluation:
    """Estimates of the tensors named in `keep`. `adjust` may replace each node's results."""
    graph, leaves = case.graph, case.leaves
    result = Evaluation(invalid=miswiring(case))
    if result.invalid:
        return result
    live = result.estimates
    foreign = {name for name, array in leaves.items() if _is_foreign(array)}
    foreign.update(port.name for port in graph.inputs if port.name not in leaves)
    last_use = {name: i for i, node in enumerate(graph.nodes) for name in node.inputs}

    room = _KEPT_ELEMENTS

    def load(names: Collection[str]) -> None:
        for name in names:
            if name in leaves and name not in live and name not in foreign:
                live[name] = estimate_leaf(leaves[name], noise)

    for position, node in enumerate(graph.nodes):
        load(node.inputs)
        try:
            if not foreign.isdisjoint(node.inputs):
                raise Unknown(node.op)
            if all(name in live for name in node.inputs if name):
                inputs = [live[name] if name else None for name in node.inputs]
                outputs = evaluate_node(node, graph.opset, inputs, noise)
                if adjust:
                    outputs = adjust(node, inputs, outputs)
                results = dict(zip(node.outputs, outputs, strict=False))
                for name, y in results.items():
                    live[name] = y
                    if y.undecided is not None:
                        result.doubtful.append(name)
                room -= sum(y.value.size for y in outputs)
                if room < 0 or result.intermediates is None:
                    result.intermediates = None
                else:
                    result.intermediates.update((name, y) for name, y in results.items() if name)
            elif not old_form(node, graph.opset):
                resolve(node, graph.opset)
        except Unknown:
            result.unknown.append(node)
        except Unspecified:
            pass
        except Invalid as error:
            result.invalid = f"the {node.op} that computes {', '.join(node.outputs)}: {error}"
            live.clear()
            result.intermediates = {}
            return result
        for name in (*node.inputs, *node.outputs):
            if name not in keep and last_use.get(name, position) <= position:
                live.pop(name, None)
    load(keep)
    return result


def _is_foreign(leaf: object) -> bool:
    """Strings, complex numbers, and feeds that are not tensors."""
    return getattr(leaf, "dtype", None) not in NUMERIC


def miswiring(case: Case) -> str | None:
    """What is wrong with the graph, whatever its inputs hold."""
    graph, defined = case.graph, {"", *case.leaves}
    for port in graph.inputs:
        if port.name not in defined and port.dtype is not None:
            return f"input {port.name!r} has no value"
        defined.add(port.name)
    for node in graph.nodes:
        for name in reads(node):
            if name not in defined:
                return f"{node.op} reads {name!r} before anything computes it"
        for name in filter(None, node.outputs):
            if name in defined:
                return f"{name!r} is computed twice"
            defined.add(name)
    missing = [port.name for port in graph.outputs if port.name not in defined]
    return f"nothing computes output {missing[0]!r}" if missing else None
