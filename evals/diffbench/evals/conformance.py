"""ONNX's own node cases on each tool."""

import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase

from diffbench.evals.backend import Backend, Observation
from diffbench.graphs.dtypes import FLOATS, widen
from diffbench.graphs.ir import Case
from diffbench.graphs.judge import Judge
from diffbench.graphs.serde import from_model
from diffbench.sdk.errors import BadInput
from diffbench.sdk.eval import Eval, Options
from diffbench.sdk.identity import benchmark_case
from diffbench.sdk.machine import cores
from diffbench.sdk.session import Session
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import eval_pb2, tool_pb2

# Their expected outputs come from NumPy's generator, which no tool has to share.
_RANDOM = (b"Bernoulli", b"RandomUniform", b"RandomNormal", b"Multinomial")


class ConformanceOptions(Options):
    # Only cases whose names hold this text.
    match: str = ""


class Conformance(Eval[ConformanceOptions]):
    """Reports, for each tool, the count of each verdict and the cases that accuse it."""

    name = "conformance"
    id = "fef0b91f-9748-4be6-bbde-771fef0a18d3"
    mode = eval_pb2.MODE_CHECK
    requires = (tool_pb2.CAPABILITY_ONNX,)
    options_type = ConformanceOptions

    def run(self, session: Session) -> None:
        cases = [case for case in _collect() if self.options.match.lower() in case.name.lower()]
        if not cases:
            raise BadInput(f"no conformance case has {self.options.match!r} in its name")
        done, total = 0, len(cases) * len(session.tools)
        for backend in map(Backend, session.tools):
            counts: Counter[str] = Counter()
            faults = {}
            with ThreadPoolExecutor(cores()) as pool:
                jobs = [pool.submit(_try, backend, case) for case in cases]
                for case, job in zip(cases, jobs, strict=True):
                    if session.stopping.is_set():
                        pool.shutdown(cancel_futures=True)
                        return
                    seen = job.result()
                    # ONNX has no other identifier for a case, and keeps its names.
                    key = {"suite": self.id, "case": case.name}
                    benchmark = benchmark_case(
                        case.name, model_id=key, input_id=key, expected_output_id=key
                    )
                    session.analyse(seen.round_id, benchmark, seen.verdict, seen.message)
                    counts[seen.verdict.value] += 1
                    if seen.verdict.accuses:
                        faults[case.name] = {"verdict": seen.verdict.value, "message": seen.message}
                    session.progress({"done": (done := done + 1), "total": total})
            session.report({"tool": backend.tool.label, "counts": counts, "faults": faults})


def _collect() -> list[TestCase]:
    # Imported late: it loads every case's module.
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return sorted(collect_testcases(), key=lambda case: case.name)


def _try(backend: Backend, case: TestCase) -> Observation:
    assert case.model and case.data_sets
    inputs, outputs = (list(map(_plain, part)) for part in case.data_sets[0])
    feeds = {info.name: x for info, x in zip(case.model.graph.input, inputs, strict=False)}
    serialized = case.model.SerializeToString()
    seen = backend.run(tool_pb2.OnnxModel(serialized=serialized), feeds, case.name)
    if seen.outputs is None or not (mismatch := _mismatch(seen.outputs, outputs, case)):
        return seen
    # ONNX's tolerance is fixed, and some cases expect one of several right answers.
    judge = Judge(Case(from_model(case.model), feeds))
    excused = not (judge.unknown_operators or judge.invalid or seen.judged(judge).verdict.accuses)
    verdict, message = mismatch
    if verdict == Verdict.WRONG_RESULT and (excused or any(op in serialized for op in _RANDOM)):
        verdict, message = Verdict.UNDECIDED, f"{message}, which the specification allows"
    return replace(seen, verdict=verdict, message=message)


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if value is None else np.asarray(value)


def _mismatch(actual: Any, expected: Any, case: TestCase) -> tuple[Verdict, str] | None:
    if expected is None or actual is None:
        return None if actual is expected else (Verdict.WRONG_SHAPE, "an optional is wrongly set")
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(actual) != len(expected):
            return Verdict.WRONG_SHAPE, f"expected a list of {len(expected)} tensors"
        pairs = zip(actual, expected, strict=True)
        return next(filter(None, (_mismatch(a, e, case) for a, e in pairs)), None)
    if isinstance(actual, list):
        return Verdict.WRONG_SHAPE, "a list, expected a tensor"
    actual = np.asarray(actual)
    if actual.shape != expected.shape:
        return Verdict.WRONG_SHAPE, f"shape {list(actual.shape)}, expected {list(expected.shape)}"
    if actual.dtype != expected.dtype and expected.dtype.kind not in "OSU":
        return Verdict.WRONG_DTYPE, f"dtype {actual.dtype}, expected {expected.dtype}"
    if expected.dtype in FLOATS:
        same = np.isclose(widen(actual), widen(expected), case.rtol, case.atol, equal_nan=True)
    else:
        same = np.asarray(actual == expected)
    if same.all():
        return None
    return Verdict.WRONG_RESULT, f"{np.count_nonzero(~same)} of {same.size} elements differ"
