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
        defaults = {s.name: s.default_value for s in self.tool.description.settings}
        chosen = {**self.tool.settings, **self.overlay}
        return {key: value for key, value in chosen.items() if value != defaults.get(key)}

    @property
    def disabled(self) -> list[str]:
        return list(filter(None, self.settings.get("disable", "").split("+")))

    def on(self, overlay: Mapping[str, str]) -> Self:
        return replace(self, overlay={**self.overlay, **overlay})

    def observe(self, judge: Judge) -> Observation:
        return self.judged(self.run_case(judge.case), judge)

    def without(self, passes: Iterable[str]) -> Self:
        return self.on({"disable": "+".join([*self.disabled, *passes])})

    def judged(self, seen: Observation, judge: Judge) -> Observation:
        """Wrong values are excused if they come from a pass that approximates by design."""
        seen, passes = seen.judged(judge), self.tool.description.approximating_passes
        if seen.verdict != Verdict.WRONG_RESULT or not passes:
            return seen
        if self.without(passes).run_case(judge.case).judged(judge).verdict != Verdict.OK:
            return seen
        message = f"{seen.message} That is by the design of {' or '.join(passes)}."
        return replace(seen, verdict=Verdict.UNDECIDED, message=message)

    def run_case(self, case: Case) -> Observation:
        return self.run(OnnxModel(serialized=to_model(case.graph).SerializeToString()), case.feeds)

    def run(self, model: OnnxModel, feeds: Mapping[str, Any], description: str = "") -> Observation:
        """Outputs are not judged here: their verdict is `ok`."""
        seen = self._ask(model, feeds, description)
        if seen.verdict == Verdict.UNSUPPORTED:
            plainest = self.on(self.tool.description.plainest)
            differs = plainest.settings != self.settings
            if differs and plainest._ask(model, feeds, description).outputs is not None:
                return replace(seen, verdict=Verdict.ERROR, false_refusal=True)
        return seen

    def _ask(self, model: OnnxModel, feeds: Mapping[str, Any], description: str) -> Observation:
        module = Module(
            onnx=model,
            settings=self.overlay,
            isolated=self.isolated,
            memory_limit_bytes=self.memory_limit_bytes,
        )
        answer = self.tool.evaluate(
            module,
            "run",
            feeds,
            description=description,
            timeout_seconds=self.timeout_seconds,
            repetitions=self.repetitions,
            meanwhile=self.meanwhile,
        )
        self.meter[frozenset(self.overlay.items())] += answer.nanoseconds
        observation = partial(Observation, answer.round_id, answer.nanoseconds / 1e9)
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
            return observation(Verdict.ERROR, message=message, stage="run")
        return observation(Verdict.OK, answer.output, stage="run")
