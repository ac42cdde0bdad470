import numpy as np
import pytest

from diffbench.sdk import values

DOUBLE = "g (float[2] x) => (float[2] y) { y = Add(x, x) }"
# Holds one tensor of `size` floats on the way.
WIDE = """g (float[1] x, int64[1] size) => (float[1] y) {
    wide = Expand(x, size)
    y = ReduceSum(wide)
}"""
X = {"x": np.float32([1, 2])}


def repeated(tool, model, feeds, *, min_runs=1, min_seconds=0, **options):
    request = tool.request(model, feeds, **{"isolated": True, **options})
    request.repetitions.min_runs, request.repetitions.min_seconds = min_runs, min_seconds
    response = tool.stub.Evaluate(request)
    assert not response.HasField("failure"), response.failure
    return response, {timing.name: list(timing.nanoseconds) for timing in response.timings}


@pytest.mark.parametrize("name", ["onnxruntime", "onnx-reference", "openvino"])
def test_warm_calls_are_repeated_as_often_as_asked(served, name):
    response, timings = repeated(served(name), DOUBLE, X, min_runs=7)
    assert values.decode(response.output)[0].tolist() == [2, 4]
    assert len(timings.pop("run")) == 7
    assert {len(samples) for samples in timings.values()} == {1}


def test_the_samples_add_up_to_the_time_asked_and_no_further(served):
    _, timings = repeated(served("onnxruntime"), DOUBLE, X, min_seconds=0.02)
    assert sum(timings["run"][:-1]) < 2e7 <= sum(timings["run"])


def test_repetitions_that_do_not_fit_are_no_timeout(served):
    _, timings = repeated(served("onnx-reference"), DOUBLE, X, min_runs=10**9, timeout=2)
    assert 1 < len(timings["run"]) < 10**9


def test_peak_memory_is_the_models_own_even_if_it_is_freed_again(served):
    def peak(mebibytes, **options):
        feeds = {"x": np.float32([1]), "size": np.int64([max(mebibytes << 18, 1)])}
        response, _ = repeated(served("onnx-reference"), WIDE, feeds, **options)
        return response.peak_memory_bytes / 2**20

    # The evaluator makes an array of ones, and then its product with x.
    assert 64 - 2 < peak(64) < 2 * 64 + 8
    assert peak(0) < 4
    assert peak(64, isolated=False) == 0
