"""The one gate between the passes and the tool: it validates, memoises and counts."""

from collections.abc import Callable
from functools import cached_property
from hashlib import blake2b
from math import prod
from typing import Literal

import numpy as np
import onnx

from diffbench.graphs.ir import Array, Case, Node, reads
from diffbench.graphs.judge import Judge
from diffbench.graphs.reduction.drafting import shapes_of
from diffbench.graphs.reduction.order import is_simpler
from diffbench.graphs.reduction.specimen import Specimen
from diffbench.graphs.serde import passes_full_check
from diffbench.graphs.surgery import Ports, without_weights

Ending = Literal["minimal", "budget", "stopped"]

# Drafts that never reach the tool cost time too, so the budget also buys a bounded amount of
# work on them. The unit is one node, or this many elements, which take about as long to evaluate.
_WORK_PER_TRIAL = 100
_ELEMENTS_PER_UNIT = 20_000
# No edit may blow a tensor up beyond both this and the largest that the model already has.
_ROOMY = 1 << 16


class Ended(Exception):
    def __init__(self, reason: Ending) -> None:
        self.reason = reason


class Problem:
    """Holds the simplest failing case so far. Both methods raise Ended when the search must."""

    def __init__(
        self, case: Case, fails: Callable[[Judge], bool], budget: int, stop: Callable[[], bool]
    ) -> None:
        self.best = Specimen(case, Judge(case).values)
        self.trials = 0
        self._fails, self._budget, self._stop = fails, budget, stop
        self._work_left = budget * _WORK_PER_TRIAL
        self._original = self.best.case
        self._seen: set[bytes] = set()

    def complete(self, draft: Case, parent: Specimen) -> Specimen | None:
        """The draft with its ports in order, if it is sound and simpler than `parent`."""
        self._poll()
        if self._work_left <= 0:
            raise Ended("budget")
        self._work_left -= 1 + len(draft.graph.nodes) // 8
        draft = _without_unused_leaves(draft)
        if not _shapes_fit(draft, parent):
            return None
        values = Specimen(draft, Judge(draft).values).values
        elements = sum(x.size for x in values.values())
        self._work_left -= len(draft.graph.nodes) + elements // _ELEMENTS_PER_UNIT
        ports = Ports(draft, values)
        outputs = tuple(
            ports.output(port.name) if port.name in values else port for port in draft.graph.outputs
        )
        specimen = Specimen(draft._replace(graph=draft.graph._replace(outputs=outputs)), values)
        opaque = filter(specimen.is_opaque, draft.graph.nodes)
        if not all(_is_undisturbed(node, specimen, parent) for node in opaque):
            return None
        return specimen if is_simpler(specimen, parent) else None

    def attempt(self, specimen: Specimen) -> bool:
        """Run the tool on it, and make it the best if it still fails."""
        self._poll()
        case = specimen.case
        if not case.graph.outputs or not is_simpler(specimen, self.best):
            return False
        model = without_weights(case.graph)
        fingerprint = _fingerprint(model, case)
        if fingerprint in self._seen:
            return False
        self._seen.add(fingerprint)
        judge = Judge(case)
        if not passes_full_check(model) or judge.invalid or self._has_new_unknowns(judge):
            return False
        if self.trials >= self._budget:
            raise Ended("budget")
        self.trials += 1
        if not self._fails(judge):
            return False
        self.best = specimen
        return True

    def _poll(self) -> None:
        if self._stop():
            raise Ended("stopped")

    def _has_new_unknowns(self, judge: Judge) -> bool:
        return bool(judge.unknown_operators) and not self._unknown.issuperset(
            judge.unknown_operators
        )

    @cached_property
    def _unknown(self) -> set[str]:
        return set(Judge(self._original).unknown_operators)


def _without_unused_leaves(case: Case) -> Case:
    graph = case.graph
    used = {name for node in graph.nodes for name in reads(node)}
    used.update(port.name for port in graph.outputs)
    graph = graph._replace(
        inputs=tuple(port for port in graph.inputs if port.name in used),
        constants={name: x for name, x in graph.constants.items() if name in used},
    )
    return Case(graph, {name: x for name, x in case.feeds.items() if name in used})


def _shapes_fit(draft: Case, parent: Specimen) -> bool:
    shapes = shapes_of(draft)
    if shapes is None:
        return False
    largest = max(map(prod, shapes), default=0)
    return largest <= _ROOMY or any(largest <= x.size for x in parent.values.values())


def _is_undisturbed(node: Node, specimen: Specimen, parent: Specimen) -> bool:
    """Whether a node that the judge cannot check is exactly as valid as it was in `parent`."""
    return (
        specimen.graph.opset == parent.graph.opset
        and parent.is_opaque(node)
        and any(node is old for old in parent.graph.nodes)
        and all(_same(specimen.values.get(name), parent.values.get(name)) for name in reads(node))
    )


def _same(a: Array | None, b: Array | None) -> bool:
    if a is None or b is None or a is b:
        return a is b
    return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()


def _fingerprint(model: onnx.ModelProto, case: Case) -> bytes:
    digest = blake2b(model.SerializeToString())
    for name, x in sorted(case.leaves.items()):
        digest.update(f"{name} {name in case.feeds}".encode())
        if isinstance(x, np.ndarray):
            digest.update(str(x.shape).encode() + x.tobytes())
    return digest.digest()
