"""Runs an ONNX model on a tool, and says what came of it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from diffbench.graphs.ir import Case
from diffbench.graphs.judge import Judge
from diffbench.graphs.serde import to_model
from diffbench.sdk.session import RemoteTool
from diffbench.sdk.verdicts import Verdict
from diffbench.sdk.wire import MAX_TENSOR_BYTES
from diffbench.v1.tool_pb2 import Module, OnnxModel, Repetitions

_FAILURES = (Verdict.UNSUPPORTED, Verdict.ERROR, Verdict.CRASH, Verdict.TIMEOUT)


@dataclass(frozen=True)
class Observation:
    round_id: int
    seconds: float
    verdict: Verdict
    # None unless the tool ran the model.
    outputs: list[Any] | None = None
    message: str = ""
    stage: str = ""
    origin: str = ""
    detail: str = ""
    # The wrong output, or the node that the tool was working on.
    suspect: str = ""
    # The tool worded it as a refusal, yet runs the model on its plainest settings.
    false_refusal: bool = False
    # What the tool was asked for.
    function: str = Judge.function

    def judged(self, judge: Judge) -> Self:
        if self.outputs is None:
            return self
        verdict, output, detail = judge.compare(self.outputs)
        return replace(self, verdict=Verdict(verdict), message=detail, suspect=output or "")


@dataclass(frozen=True)
class Backend:
    """A tool, with settings laid over the user's."""

    tool: RemoteTool
    overlay: Mapping[str, str] = field(default_factory=dict)
    # Every model gets a process of its own.
    isolated: bool = False
    # 0 for the run's limit.
    timeout_seconds: float = 0
    # 0 for the tool's own limit.
    memory_limit_bytes: int = 0
    # None to run each model once.
    repetitions: Repetitions | None = None
    # Called while the tool works.
    meanwhile: Callable[[], object] | None = None
    # Nanoseconds spent, by overlay. Shared with every backend derived from this one.
    meter: Counter[frozenset[tuple[str, str]]] = field(default_factory=Counter)

    @property
    def settings(self) -> dict[str, str]:
        """Those that are not at their default."""
        return self.off_default({**self.tool.settings, **self.overlay})

    def off_default(self, chosen: Mapping[str, str]) -> dict[str, str]:
        defaults = {s.name: s.default_value for s in self.tool.description.settings}
        return {key: value for key, value in chosen.items() if value != defaults.get(key)}

    @property
    def disabled(self) -> list[str]:
        return list(filter(None, self.settings.get("disable", "").split("+")))

    def on(self, overlay: Mapping[str, str]) -> Self:
        return replace(self, overlay={**self.overlay, **overlay})

    def observe(self, judge: Judge) -> Observation:
        """A derivative is not at fault if the model itself fails: that is then what is seen."""
        if judge.is_vacuous:
            return Observation(0, 0, Verdict.UNDECIDED, [], function=judge.function)
        seen = self.judged(self._answer(judge), judge)
        if judge.forward is judge or not seen.verdict.accuses:
            return seen
        forward = replace(self, meanwhile=None).observe(judge.forward)
        is_as_late = forward.verdict != Verdict.TIMEOUT or seen.verdict == Verdict.TIMEOUT
        return forward if forward.verdict.accuses and is_as_late else seen

    def without(self, passes: Iterable[str]) -> Self:
        return self.on({"disable": "+".join([*self.disabled, *passes])})

    def judged(self, seen: Observation, judge: Judge) -> Observation:
        """Wrong values are excused if they come from a pass that approximates by design."""
        seen, passes = seen.judged(judge), self.tool.description.approximating_passes
        if seen.verdict != Verdict.WRONG_RESULT or not passes:
            return seen
        if self.without(passes)._answer(judge).judged(judge).verdict != Verdict.OK:
            return seen
        # That was the graph as rebuilt, which lacks a file's functions and annotations.
        if self._answer(judge).judged(judge).verdict == Verdict.OK:
            return seen
        message = f"{seen.message} That is by the design of {' or '.join(passes)}."
        return replace(seen, verdict=Verdict.UNDECIDED, message=message)

    def run_case(self, case: Case) -> Observation:
        return self._answer(Judge(case))

    def run(
        self,
        model: OnnxModel,
        arguments: Mapping[str, Any],
        description: str = "",
        function: str = Judge.function,
    ) -> Observation:
        """Outputs are not judged here: their verdict is `ok`."""
        seen = self._ask(model, function, arguments, description)
        if seen.verdict == Verdict.UNSUPPORTED:
            plainest = self.on(self.tool.description.plainest)
            differs = plainest.settings != self.settings
            if (
                differs
                and plainest._ask(model, function, arguments, description).outputs is not None
            ):
                return replace(seen, verdict=Verdict.ERROR, false_refusal=True)
        return seen

    def _answer(self, judge: Judge) -> Observation:
        """A graph that we rebuilt travels in the call, weights and all."""
        graph, feeds = judge.case
        if sum(x.nbytes for x in (*graph.constants.values(), *feeds.values())) > MAX_TENSOR_BYTES:
            message = "diffbench's own limit: the weights and inputs do not fit in one call"
            return Observation(0, 0, Verdict.UNSUPPORTED, message=message, function=judge.function)
        model = OnnxModel(serialized=to_model(graph).SerializeToString())
        return self.run(model, judge.arguments, function=judge.function)

    def _ask(
        self, model: OnnxModel, function: str, arguments: Mapping[str, Any], description: str
    ) -> Observation:
        module = Module(
            onnx=model,
            settings=self.overlay,
            isolated=self.isolated,
            memory_limit_bytes=self.memory_limit_bytes,
        )
        answer = self.tool.evaluate(
            module,
            function,
            arguments,
            description=description,
            timeout_seconds=self.timeout_seconds,
            repetitions=self.repetitions,
            meanwhile=self.meanwhile,
        )
        self.meter[frozenset(self.overlay.items())] += answer.nanoseconds
        observation = partial(
            Observation, answer.round_id, answer.nanoseconds / 1e9, function=function
        )
        if failure := answer.failure:
            verdict = next((v for v in _FAILURES if v.wire == failure.verdict), Verdict.ERROR)
            return observation(
                verdict,
                message=failure.message,
                stage=failure.stage,
                origin=failure.origin,
                detail=failure.detail,
                suspect=failure.node,
            )
        if not isinstance(answer.output, list):
            message = "the tool's answer is not a list of outputs"
            return observation(Verdict.ERROR, message=message, stage=function)
        return observation(Verdict.OK, answer.output, stage=function)
