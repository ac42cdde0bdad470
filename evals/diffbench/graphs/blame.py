"""Names the first node that a tool gets wrong, in a model whose outputs it got wrong."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from diffbench.graphs.dtypes import FLOATS
from diffbench.graphs.ir import Array, Case, Graph, Node, Port, reads
from diffbench.graphs.judge import Judge, Judgement, is_tensor, judge_node
from diffbench.graphs.surgery import Uncuttable, extract, inferred_ports, producers

# A tool's outputs, or None if it fails on the case.
Run = Callable[[Case], Sequence[Array] | None]

# The most that one run is asked to return, unless a single node's results are larger.
_EXPOSED_BYTES = 1 << 28
# A tool that fails on this many prefixes will not be bisected any further.
_MOST_FAILED_RUNS = 4


class Blame(NamedTuple):
    position: int  # in `case.graph.nodes`
    detail: str


def blame(case: Case, run: Run) -> Blame | None:
    """None if no variant of the model shows a fault. Every variant keeps the tensors' names.

    A fault that needs several nodes, such as a bad fusion, is blamed on the last of them.
    """
    inquiry = _Inquiry(case, run)
    return inquiry.judge_each_node() or inquiry.bisect_prefixes()


class _Inquiry:
    def __init__(self, case: Case, run: Run) -> None:
        self._case, self._graph, self._run = case, case.graph, run
        self._where = producers(case.graph)
        values = Judge(case).values
        results = {name: values[name] for name in self._where if name in values}
        # Compilers work these out while compiling, and some cannot return them.
        self._lengths = {name: results[name] for name in _lengths(case, results)}
        # Of the others only the types are needed, and a broadcast takes no memory.
        self._types = {
            name: np.broadcast_to(np.zeros((), x.dtype), x.shape) for name, x in results.items()
        }
        self._exposable = set(results)
        if len(results) < len(self._where):
            self._exposable.update(inferred_ports(case.graph))

    def judge_each_node(self) -> Blame | None:
        """Expose every result, and check each node on the inputs that the tool gave it.

        No error builds up from node to node, so this finds far smaller faults than outputs show.
        """
        nodes = self._graph.nodes
        for window in self._windows():
            names = {n for i in window for n in (*nodes[i].inputs, *nodes[i].outputs)}
            seen = self._observe(window.stop, names)
            if seen is None and not names.isdisjoint(self._lengths):
                seen = self._observe(window.stop, names - self._lengths.keys())
            if seen is None:
                return None
            known = self._case.leaves | self._lengths | seen
            for position in window:
                if fault := self._judge_alone(nodes[position], known):
                    return Blame(position, fault.detail)
        return None

    def _windows(self) -> Iterator[range]:
        start = size = 0
        for position, node in enumerate(self._graph.nodes):
            needed = sum(self._types[name].nbytes for name in node.outputs if name in self._types)
            if size and size + needed > _EXPOSED_BYTES:
                yield range(start, position)
                start, size = position, 0
            size += needed
        yield range(start, len(self._graph.nodes))

    def _observe(self, count: int, names: Collection[str]) -> dict[str, Array] | None:
        part = self._prefix(count, names)
        outputs = self._run(part) if part else None
        if part is None or outputs is None or len(outputs) != len(part.graph.outputs):
            return None
        pairs = zip(part.graph.outputs, outputs, strict=True)
        return {port.name: x for port, x in pairs if is_tensor(x)}

    def _prefix(self, count: int, names: Collection[str]) -> Case | None:
        """The first nodes, with those of the named results that can be declared as its outputs."""
        # Without later nodes and other outputs, `extract` exposes only what it is asked to.
        graph = self._graph._replace(nodes=self._graph.nodes[:count])
        graph = graph._replace(outputs=tuple(p for p in graph.outputs if p.name in names))
        exposed = self._exposable.intersection(names)
        try:
            part = extract(Case(graph, self._case.feeds), range(count), self._types, expose=exposed)
        except Uncuttable:
            return None
        # A backend takes a model without outputs for its caller's mistake, which ends the run.
        return part if part.graph.outputs else None

    def _judge_alone(self, node: Node, known: Mapping[str, Array]) -> Judgement | None:
        if not all(name in known for name in (*node.inputs, *node.outputs) if name):
            return None
        judge = judge_node(node, self._graph.opset, [known.get(name) for name in node.inputs])
        outputs = [known[name] for name in node.outputs if name]
        fault = _fault(judge, outputs)
        # A tool may round a narrow float to return it, and yet hand the wider one to this node.
        narrow = [
            name
            for name, x in judge.case.feeds.items()
            if name in self._where and np.asarray(x).dtype in FLOATS and x.itemsize < 4
        ]
        if fault and narrow:
            return _fault(Judge(_with_rounded_inputs(judge.case, narrow)), outputs)
        return fault

    def bisect_prefixes(self) -> Blame | None:
        """Find the shortest prefix with a wrong result, exposing only what later nodes read.

        Nodes that the tool fused in the whole model can then still be fused in the prefix.
        """
        right, wrong = 0, len(self._graph.nodes)
        outputs = self._run(self._case)
        fault = _fault(Judge(self._case), outputs) if outputs is not None else None
        failed: set[int] = set()
        while fault and len(failed) < _MOST_FAILED_RUNS:
            open_counts = [count for count in range(right + 1, wrong) if count not in failed]
            if not open_counts:
                break
            count = open_counts[len(open_counts) // 2]
            part = self._prefix(count, self._live(count))
            outputs = self._run(part) if part else None
            if part is None or outputs is None:
                failed.add(count)
            elif found := _fault(Judge(part), outputs):
                wrong, fault = count, found
            else:
                right = count
        if not fault or not wrong:
            return None
        position = self._where.get(fault.output or "", -1)
        return Blame(position if position >= right else wrong - 1, fault.detail)

    def _live(self, count: int) -> set[str]:
        needed = {name for node in self._graph.nodes[count:] for name in reads(node)}
        return needed.union(port.name for port in self._graph.outputs) - self._lengths.keys()


def _fault(judge: Judge, outputs: Sequence[Array]) -> Judgement | None:
    judgement = judge.compare(outputs)
    return None if judgement.verdict in ("ok", "undecided") else judgement


def _lengths(case: Case, results: Mapping[str, Array]) -> list[str]:
    """The integer results that are computed from shapes, and from no input's values."""
    graph = case.graph
    measures = [node for node in graph.nodes if node.op in ("Shape", "Size")]
    others = tuple(node for node in graph.nodes if node.op not in ("Shape", "Size"))
    measured = graph.downstream(node.outputs[0] for node in measures)
    measured -= graph._replace(nodes=others).downstream(case.feeds)
    return [name for name, x in results.items() if name in measured and x.dtype.kind == "i"]


def _with_rounded_inputs(case: Case, names: Sequence[str]) -> Case:
    """The one-node case behind a multiplication by 1, for which the judge allows a rounding."""
    graph, feeds = case.graph, dict(case.feeds)
    nodes = []
    for name in names:
        x = feeds.pop(name)
        operands = {f"{name} as returned": x, f"{name} times": np.ones((), x.dtype)}
        feeds |= operands
        nodes.append(Node("Mul", tuple(operands), (name,)))
    inputs = tuple(Port(name, x.dtype, x.shape) for name, x in feeds.items())
    return Case(Graph(graph.opset, inputs, {}, (*nodes, *graph.nodes), graph.outputs), feeds)
