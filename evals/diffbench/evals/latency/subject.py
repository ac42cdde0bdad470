"""One case, from trial to trial."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

from diffbench.evals.arbitration import Observations, arbitrate
from diffbench.evals.backend import Backend, Observation
from diffbench.evals.uploads import DataSet, Example, Upload, UploadOptions, examples
from diffbench.sdk.blobs import digest_of
from diffbench.sdk.cases import Case
from diffbench.sdk.errors import BadInput
from diffbench.sdk.identity import fault_id
from diffbench.sdk.session import Session
from diffbench.sdk.values import encode
from diffbench.v1.tool_pb2 import Repetitions


class Source(NamedTuple):
    case: Case
    # Raises BadInput, which does not name the case.
    example: Callable[[Session], Example]

    @classmethod
    def uploaded(cls, case: Case) -> Self:
        return cls(case, partial(_fetched, case))


def _fetched(case: Case, session: Session) -> Example:
    data_sets = (DataSet(case.inputs, case.outputs),)
    upload = Upload(case.name, case.model, case.data, data_sets)
    (example,) = examples(session, upload, UploadOptions([upload], case.seed, case.dims))
    return example


class Subject:
    """Between trials it holds no judge, which is as large as the model, but only its rulings."""

    def __init__(self, session: Session, source: Source, backends: Sequence[Backend]) -> None:
        self.case = source.case
        # Those that are still worth timing.
        self.backends = list(backends)
        self._session = session
        self._source = source
        # By tool, and the digest of its outputs.
        self._rulings: dict[tuple[str, str], Observation] = {}

    def measure(self, repetitions: Repetitions) -> None:
        """One trial on each backend. Nothing is judged while one of them is timed."""
        example = None if self._rulings else self._example()
        if example:
            self._model, self._feeds = example.model, example.judge.case.feeds
        raw = {
            backend.tool.label: replace(backend, repetitions=repetitions).run(
                self._model, self._feeds, self.case.name
            )
            for backend in self.backends
        }
        keys = {label: (label, _digest(seen)) for label, seen in raw.items()}
        report = None
        if any(key not in self._rulings for key in keys.values()):
            ruled, report = self._judge(example or self._example(), raw)
            for label, seen in ruled.items():
                self._rulings[keys[label]] = replace(seen, outputs=None)
        benchmark = self.case.benchmark()
        for backend in list(self.backends):
            seen, ruling = raw[backend.tool.label], self._rulings[keys[backend.tool.label]]
            self._session.analyse(seen.round_id, benchmark, ruling.verdict, ruling.message)
            if seen.outputs is None or ruling.verdict.accuses:
                self.backends.remove(backend)
        if report:
            self._session.report({"case": self.case.name, **report})

    def _example(self) -> Example:
        example = self._source.example(self._session)
        if example.judge.invalid:
            raise BadInput(f"not valid ONNX with its inputs: {example.judge.invalid}")
        return example

    def _judge(self, example: Example, raw: Observations) -> tuple[Observations, dict[str, object]]:
        judge, tools = example.judge, {b.tool.label: b.tool.description for b in self.backends}
        judged = {b.tool.label: b.judged(raw[b.tool.label], judge) for b in self.backends}
        ruled, differences, _ = arbitrate(example, judged)
        faults = {
            label: fault_id(tools[label].id, self.case.model, seen.verdict)
            for label, seen in ruled.items()
            if seen.verdict.accuses
        }
        return ruled, {"decided": judge.decided, "differences": differences, "faults": faults}


def _digest(seen: Observation) -> str:
    """A tool that fails is not asked again, so all failures may share one."""
    return digest_of(encode(seen.outputs).SerializeToString(deterministic=True))
