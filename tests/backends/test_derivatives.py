import platform

import grpc
import numpy as np
import psutil
import pytest

from diffbench.backends.supervisor import Supervisor
from diffbench.sdk import values
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import tool_pb2 as pb
from planted.squaring import Squaring

MODEL = "g (float[n] x, int64 i) => (float[2] y, float[n] z) { y = Mul(x, x)  z = Mul(x, x) }"
X, ONES = np.array([1, 3], np.float32), np.ones(2, np.float32)
FEEDS = {"x": X, "i": np.array(0)}
GRADIENT = {"inputs": FEEDS, "cotangents": {"y": ONES}, "wrt": ["x"]}
TANGENT = {"inputs": FEEDS, "tangents": {"x": X}, "of": ["z", "y"]}
REQUESTS = {"gradient": GRADIENT, "tangent": TANGENT}


@pytest.fixture(scope="module")
def tool(serving_tool):
    with serving_tool(Supervisor.deferred(Squaring("cpu"), "1")) as served:
        yield served


def lists(response):
    return [array.tolist() for array in values.decode(response.output)]


def names(response):
    return [timing.name for timing in response.timings]


def test_capabilities_are_what_the_compiler_implements(tool, served):
    both = {pb.CAPABILITY_GRADIENT, pb.CAPABILITY_TANGENT}
    assert both <= set(tool.describe().capabilities)
    plain = served("onnx-reference")
    assert both.isdisjoint(plain.describe().capabilities)
    assert plain.failure(MODEL, GRADIENT, function="gradient")[0] == Verdict.UNSUPPORTED


def test_one_call_for_a_derivative_compiles_no_forward_pass(tool):
    response = tool.stub.Evaluate(tool.request(MODEL, TANGENT, function="tangent"))
    assert lists(response) == [[2, 18], [2, 18]]
    assert names(response) == ["differentiate", "tangent"]


def test_a_handle_makes_a_derivative_once_for_the_same_names(tool):
    handle = tool.stub.Define(pb.DefineRequest(module=tool.module(MODEL))).handle

    def ask(function, argument, **fields):
        argument = values.encode(argument)
        request = pb.EvaluateRequest(handle=handle, function=function, input=argument, **fields)
        return tool.stub.Evaluate(request)

    assert names(ask("gradient", GRADIENT)) == ["differentiate", "gradient"]
    assert lists(ask("run", FEEDS)) == [[1, 9], [1, 9]]
    again = ask("gradient", GRADIENT | {"cotangents": {"y": X}})
    assert (lists(again), names(again)) == ([[2, 18]], ["gradient"])
    (warm,) = ask("gradient", GRADIENT, repetitions=pb.Repetitions(min_runs=5)).timings
    assert (warm.name, len(warm.nanoseconds)) == ("gradient", 5)
    other = ask("gradient", GRADIENT | {"cotangents": {"y": ONES, "z": ONES}})
    assert lists(other) == [[4, 12]]
    assert "differentiate" in names(other)


@pytest.mark.parametrize(
    ("function", "change", "cause"),
    [
        ("gradient", {"of": []}, "gradient takes a struct of inputs, cotangents and wrt"),
        ("gradient", {"cotangents": [ONES]}, "are structs of tensors by name"),
        ("gradient", {"inputs": {}}, "the model's inputs are ['x', 'i'], not []"),
        ("gradient", {"wrt": "x"}, "wrt is a list of names"),
        ("gradient", {"wrt": []}, "wrt names no input"),
        ("gradient", {"wrt": ["x", "x"]}, "wrt names a value twice"),
        ("gradient", {"wrt": ["y"]}, "wrt names 'y', but the model's inputs are ['x', 'i']"),
        ("gradient", {"wrt": ["i"]}, "input 'i' is not a floating-point tensor"),
        ("gradient", {"cotangents": {}}, "cotangents names no output"),
        ("gradient", {"cotangents": {"y": 1.0}}, "the cotangent of 'y' is not a tensor"),
        ("gradient", {"cotangents": {"y": np.ones(2)}}, "of 'y' is float32, not float64"),
        ("gradient", {"cotangents": {"y": X[:1]}}, "of 'y' has shape [2], not [1]"),
        ("gradient", {"cotangents": {"z": X[:1]}}, "of 'z' has shape [2], not [1]"),
        ("tangent", {"tangents": {"x": X[:1]}}, "the tangent of 'x' has shape [2], not [1]"),
        ("tangent", {"of": ["x"]}, "of names 'x', but the model's outputs are ['y', 'z']"),
    ],
)
def test_a_malformed_request_is_the_callers_fault(tool, function, change, cause):
    with pytest.raises(grpc.RpcError) as caught:
        tool.outputs(MODEL, REQUESTS[function] | change, function=function)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in caught.value.details()


def test_the_caller_is_not_blamed_for_a_shape_that_the_compiler_got_wrong(tool):
    model = "g (float[n] x, int64 i) => (float[m] y) { y = Concat<axis = 0>(x, x) }"
    request = GRADIENT | {"cotangents": {"y": np.tile(ONES, 2)}}
    verdict, failure = tool.failure(model, request, function="gradient")
    assert verdict == Verdict.UNSUPPORTED
    assert failure.message == "the forward pass gives 'y' shape [2], and its cotangent has [4]"


@pytest.mark.parametrize(("how", "verdict"), [("raise", "error"), ("segfault", "crash")])
@pytest.mark.parametrize(
    ("broken", "stage"),
    [
        ("differentiate", "differentiate"),
        ("gradient", "gradient"),
        ("differentiate+compile", "compile"),
        ("gradient+run", "run"),
    ],
)
def test_a_derivative_is_blamed_only_if_the_forward_pass_works(tool, how, verdict, broken, stage):
    given, failure = tool.failure(MODEL, GRADIENT, function="gradient", broken=broken, how=how)
    assert (given, failure.stage) == (verdict, stage)


@pytest.mark.parametrize(("how", "verdict"), [("raise", "unsupported"), ("segfault", "crash")])
def test_a_refused_forward_pass_excuses_no_crash(tool, how, verdict):
    settings = {"broken": "gradient", "how": how, "forward": "refused"}
    assert tool.failure(MODEL, GRADIENT, function="gradient", **settings)[0] == verdict


def test_a_reproducer_may_be_written_for_one_model(tool, parse):
    def source(model):
        request = pb.DescribeRequest(model=model, inputs=values.encode(FEEDS))
        return tool.stub.Describe(request).reproducer.source

    assert source(parse(MODEL).SerializeToString()) == "for g of ['i', 'x']"
    assert source(parse(f"unwritable{MODEL[1:]}").SerializeToString()) == source(b"") == "general"
    with pytest.raises(grpc.RpcError, match="the model is not ONNX"):
        source(b"\xff\xff")


def test_a_deferred_zygote_starts_for_the_first_model_and_outside_its_limit(
    serving_tool, monkeypatch, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text("import time; time.sleep(2.5)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    others = set(psutil.Process().children())
    with serving_tool(Supervisor.deferred(Squaring("cpu"), "1")) as tool:
        assert tool.describe().startup_seconds > 2.5
        assert set(psutil.Process().children()) <= others
        assert tool.outputs(MODEL, FEEDS, timeout=2)[0].tolist() == [1, 9]
    assert set(psutil.Process().children()) <= others


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc fills new memory")
def test_unwritten_memory_holds_junk_except_in_timed_runs(tool):
    request = tool.request(MODEL, FEEDS, unwritten="yes", isolated=True)
    junk = [0xFF ^ 165] * 4
    assert lists(tool.stub.Evaluate(request))[0] == junk
    request.repetitions.min_runs = 1
    assert lists(tool.stub.Evaluate(request))[0] != junk
