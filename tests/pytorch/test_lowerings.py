import tempfile

import numpy as np
import pytest

from backends.conftest import _serving
from diffbench.sdk.verdicts import Verdict
from lowering.test_libraries import FEEDS, SCALED, Library


class TestPyTorch(Library):
    name = "pytorch"
    package = "torch"
    id = "464c0af7-befe-4181-bba0-eb7e5c30788b"
    other_mode = "compiled"
    cases_per_operator = 8

    @pytest.mark.parametrize("function", ["gradient", "tangent"])
    @pytest.mark.parametrize(
        ("shape", "call"),
        [
            ([1, 2], "BatchNormalization(x, p, p, t, p)"),
            ([1], 'NegativeLogLikelihoodLoss <reduction = "none"> (x, target, t)'),
        ],
    )
    def test_statistics_and_class_weights_have_no_derivative(self, tool, function, shape, call):
        model = f"""g (float[1,2] x, float[2] p, float[2] given) => (float{shape} y)
            <int64[1] target = {{0}}> {{ t = Abs(given) y = {call} }}"""
        x, p = np.ones((1, 2), np.float32), np.ones(2, np.float32)
        request = {"inputs": {"x": x, "p": p, "given": p}}
        if function == "gradient":
            request |= {"cotangents": {"y": np.ones(shape, np.float32)}, "wrt": ["given"]}
        else:
            request |= {"tangents": {"given": p}, "of": ["y"]}
        verdict, failure = tool.failure(model, request, function=function)
        assert verdict == Verdict.UNSUPPORTED and "takes as a constant" in failure.message


def test_without_a_cpp_compiler_only_eager_mode_works(monkeypatch):
    monkeypatch.setenv("CXX", "/nonexistent/g++")
    with _serving("pytorch") as tool:
        assert not tool.describe().alternatives
        verdict, failure = tool.failure(SCALED, FEEDS, mode="compiled", timeout=600)
        assert verdict == Verdict.UNSUPPORTED and "C++ compiler" in failure.message
        assert len(tool.outputs(SCALED, FEEDS)) == 2


def test_compiling_a_model_leaves_no_file(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with _serving("pytorch") as tool:
        tool.outputs(SCALED, FEEDS, mode="compiled", timeout=600)
        shared = set(tmp_path.rglob("*"))
        tool.outputs(SCALED.replace("Mul", "Sub"), FEEDS, mode="compiled", timeout=600)
        assert set(tmp_path.rglob("*")) == shared
    assert not any(tmp_path.iterdir())
