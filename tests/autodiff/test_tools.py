"""The autodiff tools. tests/pytorch holds PyTorch to the same two classes."""

import subprocess
import sys
import time
from contextlib import ExitStack
from importlib.metadata import version

import grpc
import numpy as np
import psutil
import pytest

from diffbench.evals.autodiff.validation import judge
from diffbench.intermediary.launcher import local_bench, local_tool
from diffbench.sdk import plugins, values
from diffbench.sdk.errors import BadInput
from diffbench.sdk.machine import cores
from diffbench.sdk.serving import serve_tool
from diffbench.sdk.verdicts import Verdict, outcome_name
from diffbench.v1 import tool_pb2 as pb
from diffbench.v1.tool_pb2_grpc import ToolServiceStub

NESTED = ["particle", "saddle"]
PLAIN = ["hello", "gmm", "ba", "ht", "lstm", "kmeans", "det", "llsq", "lse", "ode"]


def workload(module, **options):
    """An eval's first input for these options, and what each function must return."""
    kind = plugins.find("eval", module).load()
    argument = kind.generate(**next(iter(kind(options).workloads.values())))
    return argument, dict(zip(kind.functions, kind.reference(argument), strict=True))


def samples(reply):
    assert not reply.HasField("failure"), reply.failure
    return {timing.name: list(timing.nanoseconds) for timing in reply.timings}


def failure(reply):
    return Verdict.from_wire(reply.failure.verdict), reply.failure.message


class Service:
    def __init__(self, stub):
        self.stub = stub

    def define(self, module, **settings):
        return self.stub.Define(pb.DefineRequest(module=pb.Module(name=module, settings=settings)))

    def evaluate(self, module, function, argument, **fields):
        if "handle" not in fields:
            fields["module"] = pb.Module(name=module)
        request = pb.EvaluateRequest(function=function, input=values.encode(argument), **fields)
        return self.stub.Evaluate(request)

    def output(self, module, function, argument):
        reply = self.evaluate(module, function, argument)
        assert not reply.HasField("failure"), reply.failure
        return values.decode(reply.output)


class AnyTool:
    name: str
    compiles = False

    @pytest.fixture(scope="class")
    @classmethod
    def own_bench(cls):
        with ExitStack() as stack:
            with pytest.MonkeyPatch.context() as patch:
                # It compiles in two thirds of the time. `service` keeps XLA's optimizations.
                patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
                client = stack.enter_context(local_bench(PLAIN + NESTED, [cls.name]))
            yield client

    @pytest.fixture(scope="class")
    @classmethod
    def service(cls):
        tool = plugins.find("tool", cls.name).load().open({})
        with serve_tool(tool, "127.0.0.1:0") as address, grpc.insecure_channel(address) as channel:
            yield Service(ToolServiceStub(channel))

    def outcome(self, client, module):
        run = client.run(module, [self.name], {"quick": True})
        return outcome_name(run.wait().outcome), len(client.results(run.id))

    @pytest.mark.parametrize("module", PLAIN)
    def test_the_quick_preset_succeeds(self, own_bench, module):
        cases = plugins.find("eval", module).load()({"quick": True}).cases()
        assert self.outcome(own_bench, module) == ("success", len(cases))

    @pytest.mark.parametrize(
        ("module", "options"),
        [
            ("gmm", {"d": [1], "k": [1], "n": 1}),
            ("lstm", {"l": [1], "c": [2]}),
            ("det", {"l": [1]}),
            ("ode", {"n": [1], "s": [1]}),
            # These are computed in blocks.
            ("det", {"l": [9]}),
            ("kmeans", {"k": [100], "n": [1501], "d": [2]}),
        ],
    )
    def test_sizes_beyond_the_quick_preset(self, service, module, options):
        argument, expected = workload(module, **options)
        for function, right in expected.items():
            assert judge(service.output(module, function, argument), right)[0] == Verdict.OK

    def test_both_minimums_are_met_and_no_more_is_run(self, service):
        handle = service.define("lse").handle

        def evaluations(runs, seconds):
            argument = {"x": np.ones(5), "min_runs": runs, "min_seconds": seconds}
            return samples(service.evaluate("lse", "gradient", argument, handle=handle))["evaluate"]

        assert len(evaluations(7, 0)) == 7
        assert len(evaluations(0, 0)) == 1
        timed = evaluations(1, 0.02)
        assert sum(timed[:-1]) < 0.02e9 <= sum(timed)

    def test_compilation_is_timed_apart_and_only_for_new_shapes(self, service):
        handle = service.define("lse").handle
        first, same, longer = (
            service.evaluate("lse", "primal", {"x": x}, handle=handle)
            for x in (np.zeros(2), np.ones(2), np.zeros(3))
        )
        assert samples(same).keys() == {"prepare", "warmup", "evaluate"}
        assert ["compile" in samples(reply) for reply in (first, longer)] == [self.compiles] * 2
        outputs = [reply.output.double_value for reply in (first, same, longer)]
        assert outputs == pytest.approx([np.log(2), 1 + np.log(2), np.log(3)], rel=1e-14)

    def test_whole_numbers_are_computed_in_float64(self, service):
        assert service.output("hello", "double", 2**40 + 1) == 2.0**41 + 2
        gradient = service.output("det", "gradient", {"A": np.array([1, 2, 3, 4]), "ell": 2})
        assert (gradient.dtype, gradient.tolist()) == (np.float64, [4, -3, -2, 1])

    def test_a_failure_is_a_reply_and_the_service_goes_on(self, service):
        assert failure(service.define("nothing"))[0] == Verdict.UNSUPPORTED
        assert failure(service.evaluate("lse", "nothing", {}))[0] == Verdict.UNSUPPORTED
        assert failure(service.evaluate("lse", "primal", {})) == ("error", "the input has no x")
        endless = {"x": np.ones(2), "min_seconds": 1e6}
        verdict, _ = failure(service.evaluate("lse", "primal", endless, timeout_seconds=0.2))
        assert verdict == Verdict.TIMEOUT
        assert service.output("hello", "square", 3.0) == 9

    def test_one_thread_is_reported_and_no_more_are_used(self, monkeypatch):
        """In a process of its own, since this one's CPU time includes other tests' threads."""
        # The suite's own limit must not stand in for the tool's.
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", str(cores()))
        argument = workload("gmm", d=[32], k=[25])[0] | {"min_seconds": 0.5}
        others = set(psutil.Process().children())
        with local_tool(self.name) as address, grpc.insecure_channel(address) as channel:
            children = set(psutil.Process().children()) - others
            (process,) = (one for one in children if f"tool {self.name}" in one.cmdline())
            service = Service(ToolServiceStub(channel))
            assert service.stub.Describe(pb.DescribeRequest()).threads == 1
            handle = service.define("gmm").handle
            # The first call compiles, and a pool's new threads spin for a moment.
            for _ in range(2):
                wall, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
                samples(service.evaluate("gmm", "objective", argument, handle=handle))
                cpu, wall = sum(process.cpu_times()[:2]) - cpu, time.perf_counter() - wall
        # A busy machine can only lower this ratio.
        assert cpu / wall < 1.25

    @pytest.mark.skipif(cores() < 2, reason="needs two cores")
    def test_modules_with_different_thread_counts_take_turns(self, service):
        assert service.stub.Describe(pb.DescribeRequest(settings={"threads": "2"})).threads == 2
        one, two = (service.define("hello", threads=count).handle for count in "12")
        for handle in (one, two, one):
            assert service.evaluate("hello", "square", 3.0, handle=handle).output.double_value == 9

    @pytest.mark.parametrize("count", ["0", "many", "100000"])
    def test_an_impossible_thread_count_is_refused(self, own_bench, count):
        with pytest.raises(BadInput, match="threads is from 1 to"):
            own_bench.run("hello", [f"{self.name}:threads={count}"]).wait()


class AutodiffLibrary(AnyTool):
    package: str

    @pytest.mark.parametrize("module", NESTED)
    def test_the_nested_quick_preset_succeeds(self, own_bench, module):
        cases = plugins.find("eval", module).load()({"quick": True}).cases()
        assert self.outcome(own_bench, module) == ("success", len(cases))

    def test_the_version_is_the_library_s(self, service):
        assert service.stub.Describe(pb.DescribeRequest()).version.startswith(version(self.package))

    def test_a_particle_that_never_lands_is_a_failure(self, service):
        verdict, message = failure(service.evaluate("particle", "fr", {"w": 2.5}))
        assert verdict == Verdict.ERROR and "did not end" in message

    def test_cuda_without_a_gpu_is_refused(self, monkeypatch):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        refused = pytest.raises(BadInput, match="finds no CUDA device")
        with refused, local_bench([], [f"{self.name}:device=cuda"]):
            pass


class TestJax(AutodiffLibrary):
    name = package = "jax"
    compiles = True


class TestManual(AnyTool):
    name = "manual"

    @pytest.mark.parametrize("module", NESTED)
    def test_nested_derivatives_are_undefined(self, own_bench, module):
        assert self.outcome(own_bench, module) == ("undefined", 0)

    def test_it_has_no_gpu(self):
        with pytest.raises(BadInput, match="manual's device is cpu, not 'cuda'"):
            plugins.find("tool", "manual").load().open({"device": "cuda"})

    @pytest.mark.parametrize(
        ("module", "argument", "message"),
        [
            ("lse", 3.0, "the input has no x"),
            ("lse", {"x": []}, "x has shape [0], expected [n]"),
            ("lse", {"x": ["1"]}, "x must hold numbers"),
            ("lse", {"x": [[1.0], []]}, "x is not rectangular"),
            ("lse", {"x": [1.0], "min_seconds": np.nan}, "min_seconds is nan"),
            ("det", {"A": np.ones(8), "ell": 3}, "A has shape [8], expected [9]"),
            ("det", {"A": np.ones(400), "ell": 20}, "ell must be from 1 to 13"),
            ("llsq", {"x": [1.0], "n": 1}, "n must be from 2 to"),
            ("ode", {"x": [1.0], "s": 1.5}, "s must hold integers"),
            ("ode", {"x": np.ones(10**5), "s": 10**9}, "this needs about 800000 GB"),
        ],
    )
    def test_a_malformed_input_is_named(self, service, module, argument, message):
        verdict, said = failure(service.evaluate(module, "gradient", argument))
        assert verdict == Verdict.ERROR and said.startswith(message)

    def test_an_index_out_of_range_is_refused(self, service):
        argument, _ = workload("ht", quick=True)
        argument["data"]["correspondences"][0] = -1
        _, said = failure(service.evaluate("ht", "objective", argument))
        assert said.startswith("data.correspondences must be from 0 to")


@pytest.mark.parametrize(("name", "package"), [("jax", "jax"), ("pytorch", "torch")])
def test_a_missing_extra_names_the_install_command(name, package):
    program = (
        f"import sys; sys.modules[{package!r}] = None; from diffbench.sdk import plugins; "
        f"plugins.find('tool', {name!r}).load().open({{}})"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr.endswith(
        f"BadInput: {name} is not installed: pip install 'diffbench[{name}]'\n"
    )
