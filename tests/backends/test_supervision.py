import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import numpy as np
import psutil
import pytest

import planted
from diffbench.backends import memory, pool
from diffbench.sdk import values
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import tool_pb2 as pb
from waiting import until

MODEL = "g (float[2] x) => (float[2] y, float[2] z) { r = Relu(x)  y = Neg(r)  z = Abs(x) }"
FEEDS = {"x": np.array([-1, 100], np.float32)}
RIGHT = [[0, -100], [1, 100]]


def lists(outputs):
    return [array.tolist() for array in outputs]


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def tool(served):
    return served("planted")


@pytest.fixture
def own(serving):
    """A service that the test may damage, and a function that returns its zygote."""
    others = set(psutil.Process().children())

    def zygote():
        (process,) = set(psutil.Process().children()) - others
        return process

    with serving("planted") as tool:
        yield tool, zygote


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, RIGHT),
        ({"fault": "wrong-value"}, [[-1, -101], [1, 100]]),
        ({"fault": "wrong-value", "op": "Sin"}, RIGHT),
        ({"fault": "wrong-shape"}, [[[0, -100]], [1, 100]]),
        ({"fault": "one-percent", "node": "y"}, [[0, -101], [1, 100]]),
        ({"fault": "stock-only"}, [[-1, -101], [1, 100]]),
        ({"fault": "stock-only", "mode": "screen"}, RIGHT),
        ({"fault": "screen-only"}, RIGHT),
    ],
)
def test_wrong_outputs_arrive_as_they_were_computed(tool, settings, expected):
    assert lists(tool.outputs(MODEL, FEEDS, **settings)) == expected


def test_a_wrong_dtype_arrives_as_it_was_computed(tool):
    outputs = tool.outputs(MODEL, FEEDS, fault="wrong-dtype")
    assert [array.dtype.name for array in outputs] == ["float64", "float32"]


@pytest.mark.parametrize(
    ("options", "verdict", "message", "origin"),
    [
        ({"fault": "segfault"}, "crash", "killed by SIGSEGV", "planted/faults.py:strike"),
        ({"fault": "late-segfault"}, "crash", "killed by SIGSEGV", "planted/faults.py:_spoil"),
        ({"fault": "hang", "timeout": 1}, "timeout", "no answer within 1 s", ""),
        (
            {"fault": "allocate", "memory": 64 << 20},
            "crash",
            "exceeded the memory limit of 64 MiB",
            "",
        ),
        ({"fault": "exception"}, "error", "KeyError: 'planted'", "planted/faults.py:Fault.strike"),
        (
            {"fault": "late-exception"},
            "unsupported",
            "diffbench could not read the outputs: KeyError: 'planted'",
            "",
        ),
    ],
)
def test_a_fault_is_a_verdict_and_the_service_goes_on(tool, options, verdict, message, origin):
    given, failure = tool.failure(MODEL, FEEDS, **options)
    assert (given, failure.message, failure.origin) == (verdict, message, origin)
    assert failure.stage == "run"
    assert lists(tool.outputs(MODEL, FEEDS)) == RIGHT


def test_a_crash_carries_the_end_of_stderr(tool):
    _, failure = tool.failure(MODEL, FEEDS, fault="segfault")
    assert "Segmentation fault" in failure.detail


def test_a_hung_call_holds_up_no_other(own):
    tool, zygote = own
    hung = tool.stub.Evaluate.future(tool.request(MODEL, FEEDS, fault="hang", timeout=600))
    until(zygote().children)
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(
            lambda n: tool.outputs(MODEL, {"x": np.full(2, n, np.float32)})[1][0], range(40)
        )
        assert list(results) == list(range(40))
    assert not hung.done()


def test_a_handle_serves_many_calls_and_outlives_its_worker(own):
    tool, zygote = own
    defined = tool.stub.Define(pb.DefineRequest(module=tool.module(MODEL)))
    assert [timing.name for timing in defined.timings] == ["compile"]
    request = pb.EvaluateRequest(handle=defined.handle, function="run", input=values.encode(FEEDS))
    assert [timing.name for timing in tool.stub.Evaluate(request).timings] == ["run"]
    (worker,) = zygote().children()
    worker.kill()
    assert lists(values.decode(tool.stub.Evaluate(request).output)) == RIGHT


def test_workers_are_reused_unless_isolated_or_grown(own, monkeypatch):
    tool, zygote = own
    tool.outputs(MODEL, FEEDS)
    (first,) = zygote().children()
    tool.outputs(MODEL, FEEDS)
    assert zygote().children() == [first]

    defined = tool.stub.Define(pb.DefineRequest(module=tool.module(MODEL, isolated=True)))
    assert len(zygote().children()) == 2
    tool.stub.Release(pb.ReleaseRequest(handle=defined.handle))
    assert zygote().children() == [first]

    monkeypatch.setattr(pool, "_MAX_GROWTH_BYTES", 0)
    tool.outputs(MODEL, FEEDS)
    assert zygote().children() == []


def test_the_death_of_an_idle_worker_or_the_zygote_accuses_nobody(own):
    tool, zygote = own
    tool.outputs(MODEL, FEEDS)
    zygote().children()[0].kill()
    assert lists(tool.outputs(MODEL, FEEDS)) == RIGHT

    first, (orphan,) = zygote(), zygote().children()
    first.kill()
    until(lambda: is_gone(first))
    assert lists(tool.outputs(MODEL, FEEDS)) == RIGHT
    assert zygote() != first
    until(lambda: is_gone(orphan))


def kill_the_next_worker(zygote, dead, number):
    """Waits until it is inside the compiler, where a planted hang sleeps."""
    until(lambda: set(zygote.children()) - dead)
    (worker,) = set(zygote.children()) - dead
    until(lambda: worker.num_ctx_switches().voluntary > 50)
    worker.send_signal(number)
    dead.add(worker)


def test_a_worker_that_is_killed_from_outside_accuses_nobody(own):
    tool, zygote = own
    answer = tool.stub.Evaluate.future(tool.request(MODEL, FEEDS, fault="hang", timeout=600))
    dead = set()
    kill_the_next_worker(zygote(), dead, signal.SIGTERM)
    kill_the_next_worker(zygote(), dead, signal.SIGKILL)
    failure = answer.result().failure
    assert failure.verdict == Verdict.UNSUPPORTED.wire
    assert "killed by SIGKILL from outside" in failure.message


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": 4096}),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 4096, "memory.max": 8192}),
        ("5:cpu:/b\n4:memory:/a", {"memory/a/memory.limit_in_bytes": 4096, "b/memory.max": 1}),
        ("4:memory:/docker/not-mounted", {"memory/memory.limit_in_bytes": 4096}),
    ],
)
def test_the_tightest_cgroup_bounds_the_memory(tmp_path, membership, limits):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, text in {**files, "proc/self/cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory.available_bytes(tmp_path) == 4096


SERVICE = """
import sys
from diffbench.sdk import plugins
from diffbench.sdk.serving import serve_tool

with serve_tool(plugins.find("tool", "planted").load().open({}), "127.0.0.1:0") as address:
    print(address, flush=True)
    sys.stdin.read()
"""


def test_kill_9_of_the_service_leaves_no_process(tool, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", SERVICE],
        env={**os.environ, **planted.install(tmp_path), "TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as service:
        address = service.stdout.readline().strip()
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            remote = type(tool)(channel)
            hung = remote.stub.Evaluate.future(remote.request(MODEL, FEEDS, fault="hang"))
            (zygote,) = psutil.Process(service.pid).children()
            until(zygote.children)
            assert lists(remote.outputs(MODEL, FEEDS)) == RIGHT
            processes = [zygote, *zygote.children()]
            assert len(processes) == 3
            service.send_signal(signal.SIGKILL)
            assert hung.exception().code() == grpc.StatusCode.UNAVAILABLE
    until(lambda: all(map(is_gone, processes)))


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ({}, "the model's inputs are ['x'], not []"),
        ({"x": np.zeros(2)}, "input 'x' is float32, not float64"),
        ({"x": np.zeros(3, np.float32)}, "input 'x' has shape [2], not [3]"),
        ({"x": 1.0}, "input 'x' is not a tensor"),
        ([], "run takes a struct of inputs by name"),
    ],
)
def test_wrong_inputs_are_the_callers_fault(tool, feeds, cause):
    with pytest.raises(grpc.RpcError) as caught:
        tool.outputs(MODEL, feeds)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert caught.value.details() == cause


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"\xff\xff", "the model is not ONNX"), (b"", "the model has no outputs")],
)
def test_a_malformed_model_is_the_callers_fault(tool, content, cause):
    with pytest.raises(grpc.RpcError) as caught:
        tool.stub.Define(pb.DefineRequest(module=pb.Module(onnx=pb.OnnxModel(serialized=content))))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert caught.value.details() == cause


def test_a_named_module_is_refused(tool):
    response = tool.stub.Define(pb.DefineRequest(module=pb.Module(name="hello")))
    assert response.failure.verdict == Verdict.UNSUPPORTED.wire


def test_the_planted_reproducer_fails_until_it_is_fixed(tool, parse, monkeypatch):
    namespace = {}
    exec(tool.describe(fault="wrong-value").reproducer.source, namespace)
    assert lists(namespace["run"](parse(MODEL), FEEDS)) == [[-1, -101], [1, 100]]
    monkeypatch.setenv("PLANTED_FIXED", "1")
    assert lists(namespace["run"](parse(MODEL), FEEDS)) == RIGHT
