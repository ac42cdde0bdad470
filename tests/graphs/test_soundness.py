"""The judge on generated models, run by a real runtime: as they are, and with planted errors."""

import numpy as np
import pytest
from benchmarks.sensitivity import scaled
from benchmarks.validity import run
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as Unimplemented

from diffbench.graphs.dtypes import NATIVE
from diffbench.graphs.judge import Judge
from diffbench.graphs.operators import OPERATORS
from diffbench.graphs.settings import GeneratorSettings, operator_set
from diffbench.graphs.strategies.dice import generate


def cases(count, dtype="float32"):
    """Leaves out SAME padding with dilation, which ONNX Runtime refuses or gets wrong."""
    settings = GeneratorSettings(operator_set("gendice"), dtypes=[dtype])
    for index in range(count):
        case = generate(settings, 1, index)
        attrs = [node.attrs for node in case.graph.nodes]
        if not any("dilations" in a and "SAME" in a.get("auto_pad", "") for a in attrs):
            yield case


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_correct_runtime_is_not_accused(dtype):
    shares = []
    for case in cases(200, dtype):
        judge = Judge(case)
        judgement = judge.compare(run(case))
        assert judgement.verdict in ("ok", "undecided"), judgement.detail
        shares.append(judge.decided)
    assert np.mean(shares) > 0.85


def test_elementwise_operators_raise_no_false_alarm_in_any_dtype():
    # ONNX Runtime computes a float64 Shrink in float32.
    names = [name for name, op in OPERATORS.items() if op.pointwise and name != "Shrink"]
    names += ["CastLike", "Dropout", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"]
    settings = GeneratorSettings(names, max_nodes=6, dtypes=[dtype.name for dtype in NATIVE])
    verdicts = []
    for index in range(1000):
        case = generate(settings, 1, index)
        try:
            outputs = run(case)
        except (Fail, Unimplemented):
            continue
        verdict, _, detail = Judge(case).compare(outputs)
        assert verdict in ("ok", "undecided"), f"model {index}: {detail}"
        verdicts.append(verdict)
    assert verdicts.count("ok") > 500


def test_an_error_of_a_thousandth_is_caught():
    caught = []
    for index, case in enumerate(cases(200)):
        right, wrong = run(case), run(scaled(case, index % len(case.graph.nodes), 1.001))
        # Floor, Sign or a saturated activation may swallow the error.
        pairs = zip(right, wrong, strict=True)
        if not all(np.allclose(a, b, rtol=5e-4, atol=1e-5, equal_nan=True) for a, b in pairs):
            caught.append(Judge(case).compare(wrong).verdict == "wrong-result")
    assert len(caught) > 100
    assert np.mean(caught) > 0.97
