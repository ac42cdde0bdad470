"""The campaign on derivatives. Each tool gets as much of every model as it can differentiate."""

from collections.abc import Sequence

from diffbench.evals.fuzz.campaign import Fuzz, Job, without
from diffbench.evals.fuzz.steering import turned_away
from diffbench.evals.fuzz.subject import Subject
from diffbench.graphs.ir import Case, Node
from diffbench.graphs.judge import DERIVATIVES, GradientJudge, Judge, TangentJudge
from diffbench.graphs.traits import Traits, judged_traits
from diffbench.sdk.session import RemoteTool
from diffbench.v1 import tool_pb2


class _GradientJob(Job):
    differentiable = True

    def _functions(self, tool: RemoteTool) -> Sequence[str]:
        has_forward_mode = tool_pb2.CAPABILITY_TANGENT in tool.description.capabilities
        return [GradientJudge.function, *[TangentJudge.function] * has_forward_mode]

    def _avoided(self, traits: Traits) -> bool:
        """Only what would be cut for every tool is not worth generating."""
        return self._suits_nobody(traits) and super()._avoided(traits)

    def _suits_nobody(self, traits: Traits) -> bool:
        reverse = (s for s in self._subjects if s.function == GradientJudge.function)
        return all(subject.rules_against(traits) for subject in reverse)

    def _test(self, case: Case) -> None:
        whole = GradientJudge.like(Judge(case))
        common = {node.outputs for node in case.graph.nodes}
        # Forward mode goes on with what reverse mode got right, so a shared fault is met once.
        parts: dict[str, Judge | None] = {}
        for subject in self._subjects:
            part, wrong = parts.get(subject.label, whole), set[Subject]()
            part = part and self._steered(subject, DERIVATIVES[subject.function].like(part))
            part = part and self._part_that_all_run([subject], part, wrong)
            compared = self._count_compared(subject, part)
            if subject.function == whole.function:
                common &= {node.outputs for node in compared}
                # Each tool differentiates a part of its own, so one that cannot leaves others be.
                self._counters[f"models lost on {subject.label}"] += not compared
            parts[subject.label] = right = None if wrong or not compared else part
            self._second_opinions(subject, right)
        self._count_generated(whole)
        self._counters.update(elements_nonzero=whole.nonzero, operators_compared=len(common))
        if common:
            is_whole = len(common) == len(case.graph.nodes)
            self._counters["models_compared" if is_whole else "models_cut"] += 1

    def _steered(self, subject: Subject, judge: Judge) -> Judge | None:
        """Without the nodes that this tool is expected to fail on."""
        doomed = {
            position
            for position, traits in enumerate(judged_traits(judge.forward))
            # The generator has already let such a node through, to test the rules against it.
            if not self._suits_nobody(traits) and turned_away(subject.rules_against(traits))
        }
        return without(judge, doomed) if doomed else judge

    def _count_compared(self, subject: Subject, part: Judge | None) -> Sequence[Node]:
        nodes = part.case.graph.nodes if part and part.elements and part.decided else ()
        self._counters[f"{subject.function} of {subject.label}"] += len(nodes)
        self._counters.update(f"compared {node.op}" for node in nodes)
        return nodes


class Gradients(Fuzz):
    name = "gradients"
    id = "5d1c7e52-8b0f-4a53-9f6e-2c47a1d9b3e8"
    requires = (tool_pb2.CAPABILITY_GRADIENT,)
    # A first torch.compile builds a forward and a backward kernel with a C++ compiler.
    timeout_seconds = 120
    job_type = _GradientJob
