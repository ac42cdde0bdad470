"""Takes turns among cases and tools, so that a slow spell of the host touches all alike."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from msgspec import Meta, field

from diffbench.evals.backend import Backend
from diffbench.evals.latency import builtin
from diffbench.evals.latency.subject import Source, Subject
from diffbench.sdk.cases import Case, refuse_duplicates
from diffbench.sdk.errors import BadInput
from diffbench.sdk.eval import Eval, Options
from diffbench.sdk.session import Session
from diffbench.v1.result_pb2 import BenchmarkCase
from diffbench.v1.tool_pb2 import CAPABILITY_ONNX, Repetitions


class LatencyOptions(Options):
    # Empty for the built-in suite.
    cases: list[Case] = field(default_factory=list)
    match: Annotated[str, Meta(description="Only the cases whose name holds this text")] = ""
    trials: Annotated[
        int, Meta(ge=1, le=1000, description="Fresh processes for each case and tool (default: 5)")
    ] = 5
    min_runs: Annotated[
        int, Meta(ge=1, le=10**6, description="Warm calls in each trial, at least (default: 3)")
    ] = 3
    min_seconds: Annotated[
        float, Meta(ge=0, le=60, description="Their time in each trial, at least (default: 0.1)")
    ] = 0.1


class Latency(Eval[LatencyOptions]):
    """Each trial is one analysed round. Reports hold a `note`, or a `case` and its ruling."""

    name = "latency"
    id = "23cef717-48e5-48b7-a3ff-61f6ff8b0c69"
    requires = (CAPABILITY_ONNX,)
    options_type = LatencyOptions

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        refuse_duplicates(self.options.cases)
        sources = list(
            map(Source.uploaded, self.options.cases) if self.options.cases else builtin.sources()
        )
        self._sources = [source for source in sources if self.options.match in source.case.name]
        if not self._sources:
            raise BadInput(f"no case has {self.options.match!r} in its name")

    def cases(self) -> Sequence[BenchmarkCase]:
        return [source.case.benchmark() for source in self._sources]

    def run(self, session: Session) -> None:
        options, subjects = self.options, self._paired(session)
        repetitions = Repetitions(min_runs=options.min_runs, min_seconds=options.min_seconds)
        for _ in range(options.trials):
            for subject in subjects:
                if session.stopping.is_set():
                    return
                if subject.backends:
                    _measure(session, subject, repetitions)

    def _paired(self, session: Session) -> list[Subject]:
        """Each case with the tools whose device it lists."""
        backends = [Backend(tool, isolated=True) for tool in session.tools]
        subjects = [
            Subject(session, source, [b for b in backends if _suits(source.case, b)])
            for source in self._sources
        ]
        idle = [
            f"no case lists the device of {b.tool.label}, {b.tool.description.device.name}"
            for b in backends
            if not any(_suits(source.case, b) for source in self._sources)
        ]
        if len(idle) == len(backends):
            raise BadInput(f"there is nothing to run: {'; '.join(idle)}")
        idle += [
            f"no tool has a device of case {s.case.name!r}" for s in subjects if not s.backends
        ]
        for note in idle:
            session.report({"note": f"Not run: {note}."})
        return subjects


def _suits(case: Case, backend: Backend) -> bool:
    return not case.devices or backend.tool.description.device.id in case.devices


def _measure(session: Session, subject: Subject, repetitions: Repetitions) -> None:
    """A bad case is named, and the others are timed all the same."""
    try:
        subject.measure(repetitions)
    except (BadInput, MemoryError) as error:
        problem = str(error) or "its tensors are too large for the judge to hold in memory"
        session.report({"case": subject.case.name, "problem": problem})
        subject.backends.clear()
