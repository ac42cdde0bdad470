"""JAX as an ONNX backend. tests/pytorch holds PyTorch to the same class."""

import json
import pickle
import subprocess
import sys
from itertools import islice

import grpc
import numpy as np
import onnx
import pytest

from backends.conftest import _serving, parse
from diffbench.graphs.judge import GradientJudge, Judge
from diffbench.graphs.recipe import Recipe
from diffbench.graphs.serde import to_model
from diffbench.graphs.settings import operator_set
from diffbench.graphs.strategies import STRATEGIES
from diffbench.sdk import identity, plugins, values
from diffbench.sdk.machine import cores
from diffbench.sdk.verdicts import Verdict
from diffbench.tools.lowering.node import NotLowered
from diffbench.tools.lowering.program import LOWERINGS, lower
from diffbench.v1 import tool_pb2 as pb
from diffbench.v1.result_pb2 import Participant

SCALED = """g (double[2,3] x, double[3] w, double[1] unused) => (double[2,3] y, double[1] fixed)
    <double[1] two = {2}> { y = Mul(x, w)  fixed = Neg(two) }"""
# Only float64 tells 1 + 2^-40 from 1.
X, W = np.arange(6.0).reshape(2, 3) + 2.0**-40, np.array([1.0, -2, 4])
FEEDS = {"x": X, "w": W, "unused": np.ones(1)}
REQUESTS = {
    "run": FEEDS,
    "gradient": {"inputs": FEEDS, "cotangents": {"y": np.ones((2, 3))}, "wrt": ["unused", "w"]},
    "tangent": {"inputs": FEEDS, "tangents": {"w": np.ones(3)}, "of": ["fixed", "y"]},
}
ANSWERS = {
    "run": [(X * W).tolist(), [-2]],
    "gradient": [[0], X.sum(0).tolist()],
    "tangent": [[0], X.tolist()],
}


def lowered_cases(operator, library):
    """Models of one node, all in one opset, that the library is given."""
    guided = STRATEGIES["guided"]
    settings = guided.default_settings(operator_set(operator), max_nodes=1, opsets=(29,))
    for case in map(guided(settings, 0).generate, range(200)):
        try:
            lower(to_model(case.graph), case.feeds, library)
        except NotLowered:
            continue
        if not any(x.dtype == np.float16 or not x.size for x in case.leaves.values()):
            yield case


def sloped_judges(operator, library):
    """Of a campaign's models of one node, those whose gradient is known not to be zero."""
    strategy = Recipe(ops=operator, max_nodes=1, max_length=3).start(differentiable=True)
    for case in filter(None, map(strategy.generate, range(200))):
        try:
            inert = lower(to_model(case.graph), case.feeds, library).inert
        except NotLowered:
            continue
        judge = GradientJudge.like(Judge(case))
        is_alone = [node.op for node in case.graph.nodes] == [operator]
        if is_alone and inert.isdisjoint(judge.targets) and judge.nonzero:
            yield judge


def sums_a_broadcast(judge):
    (y,) = judge.seeds.values()
    return any(judge.values[x].size < y.size for x in judge.targets)


def side_by_side(cases):
    """One model, since each compilation has a fixed cost."""
    models = [onnx.compose.add_prefix(to_model(c.graph), f"{i}/") for i, c in enumerate(cases)]
    for model in models[1:]:
        models[0].graph.MergeFrom(model.graph)
    feeds = {f"{i}/{name}": x for i, case in enumerate(cases) for name, x in case.feeds.items()}
    return models[0], feeds


class Library:
    name: str
    package: str
    id: str
    other_mode: str
    cases_per_operator: int
    lacks = frozenset()

    @pytest.fixture(scope="class")
    @classmethod
    def tool(cls):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(plugins.ONLY_MODELS, "1")
            with _serving(cls.name) as served:
                yield served

    def test_every_operator_agrees_with_the_judge(self, tool):
        found = {
            op: [*islice(lowered_cases(op, self.package), self.cases_per_operator)]
            for op in LOWERINGS
        }
        assert {op for op, cases in found.items() if not cases} == self.lacks
        cases = [case for cases in found.values() for case in cases]
        outputs = iter(tool.outputs(*side_by_side(cases), timeout=600))
        for case in cases:
            verdict, _, detail = Judge(case).compare([*islice(outputs, len(case.graph.outputs))])
            assert not Verdict(verdict).accuses, (case.graph.nodes, detail)

    def test_gradients_are_compared_for_every_kind_of_operator(self, tool):
        def is_compared(judge):
            request = tool.request(to_model(judge.case.graph), judge.arguments, function="gradient")
            reply = tool.stub.Evaluate(request)
            if reply.failure.verdict == Verdict.UNSUPPORTED.wire:
                return False
            assert not reply.HasField("failure"), reply.failure
            verdict, _, detail = judge.compare(values.decode(reply.output))
            assert verdict == "ok", (judge.case.graph.nodes, detail)
            return True

        menus = Recipe().start(differentiable=True).settings.menus
        sloped = {op for _, menu in menus for op in menu if op in LOWERINGS} - self.lacks
        compared = {op for op in sloped if any(map(is_compared, sloped_judges(op, self.package)))}
        assert compared >= {"ReduceSum", "ReduceMax", "Conv", "MaxPool", "AveragePool"}
        assert len(compared) >= 50 and sloped - compared == {"Greater", "Less"}
        for op in ("Add", "Mul", "Max"):
            assert any(map(is_compared, filter(sums_a_broadcast, sloped_judges(op, self.package))))

    @pytest.mark.parametrize("mode", ["eager", "compiled"])
    @pytest.mark.parametrize("function", REQUESTS)
    def test_values_and_derivatives_are_exact_in_float64(self, tool, function, mode):
        request = tool.request(
            SCALED, REQUESTS[function], function=function, mode=mode, timeout=600
        )
        reply = tool.stub.Evaluate(request)
        assert not reply.HasField("failure"), reply.failure
        assert [y.tolist() for y in values.decode(reply.output)] == ANSWERS[function]
        compiles = {"compile", "differentiate"} & {timing.name for timing in reply.timings}
        assert bool(compiles) == (mode == "compiled")

    def test_the_reproducer_needs_no_diffbench_and_gives_the_same_answers(self, tool):
        model = parse(SCALED).SerializeToString()
        request = pb.DescribeRequest(model=model, inputs=values.encode(FEEDS))
        script = [
            "import sys; sys.modules['diffbench'] = None",
            tool.stub.Describe(request).reproducer.source,
            f"import onnx, pickle; model = onnx.load_from_string({model!r})",
            "requests = pickle.load(sys.stdin.buffer)",
            "answers = [run(model, requests['run']), gradient(model, **requests['gradient'])]",
            "answers.append(tangent(model, **requests['tangent']))",
            "print([[y.tolist() for y in answer] for answer in answers])",
        ]
        command = [sys.executable, "-c", "\n".join(script)]
        printed = subprocess.check_output(command, input=pickle.dumps(REQUESTS))
        assert json.loads(printed) == list(ANSWERS.values())

    def test_a_module_follows_its_inputs_shapes_and_parameters(self, tool):
        model = "g (float[N] x, int64[2] shape) => (float[A,B] y) { y = Reshape(x, shape) }"
        handle = tool.stub.Define(pb.DefineRequest(module=tool.module(model))).handle
        for length, rows in [(6, 2), (6, 3), (9, 3)]:
            feeds = {"x": np.ones(length, np.float32), "shape": np.array([rows, -1])}
            request = pb.EvaluateRequest(handle=handle, function="run", input=values.encode(feeds))
            (y,) = values.decode(tool.stub.Evaluate(request).output)
            assert y.shape == (rows, length // rows)
        tool.stub.Release(pb.ReleaseRequest(handle=handle))

    def test_what_is_not_lowered_is_refused_with_its_node(self, tool):
        model = "g (float[2] x) => (int64[1,N] y) { r = Relu(x)  y = NonZero(r) }"
        verdict, failure = tool.failure(model, {"x": np.ones(2, np.float32)})
        assert (verdict, failure.stage, failure.node) == (Verdict.UNSUPPORTED, "import", "y")

    def test_an_input_that_becomes_a_python_number_has_no_derivative(self, tool):
        model = """g (float[1,1,2] x, float[3] s) => (float[1,1,4] y) {
            y = Resize<mode = "linear">(x, , s)
        }"""
        feeds = {"x": np.ones((1, 1, 2), np.float32), "s": np.float32([1, 1, 2])}
        request = {"inputs": feeds, "tangents": {"s": feeds["s"]}, "of": ["y"]}
        verdict, failure = tool.failure(model, request, function="tangent")
        assert verdict == Verdict.UNSUPPORTED and "as a constant" in failure.message

    def test_only_auto_offers_the_other_mode(self, tool):
        assert [dict(o.settings) for o in tool.describe().alternatives] == [
            {"mode": self.other_mode}
        ]
        assert not tool.describe(mode="eager").alternatives
        assert not tool.describe(mode="compiled").alternatives

    def test_the_benchmarks_keep_their_series(self, tool):
        assert identity.tool_identifiers(Participant(description=tool.describe()))["tool_id"] == {
            "tool": self.id,
            "settings": {},
            "threads": 1,
        }

    def test_a_setting_that_would_be_ignored_is_refused(self, tool):
        modules = {"only with mode=": pb.Module(name="hello", settings={"mode": self.other_mode})}
        if cores() > 1:
            modules["on one thread"] = tool.module(SCALED, threads="2")
        for message, module in modules.items():
            with pytest.raises(grpc.RpcError, match=message):
                tool.stub.Define(pb.DefineRequest(module=module))

    @pytest.mark.parametrize("only_models", ["", "1"])
    def test_only_the_half_that_is_expected_starts(self, only_models, monkeypatch):
        monkeypatch.setenv(plugins.ONLY_MODELS, only_models)
        program = (
            "import sys, psutil; from diffbench.sdk import plugins; "
            f"tool = plugins.find('tool', {self.name!r}).load().open({{}}); "
            f"print({self.package!r} in sys.modules, len(psutil.Process().children())); "
            "tool.close()"
        )
        printed = subprocess.check_output([sys.executable, "-c", program], text=True)
        assert printed == ("False 1\n" if only_models else "True 0\n")


class TestJax(Library):
    name = package = "jax"
    id = "552c6cd9-5551-494e-a71a-a8fe375c67ab"
    other_mode = "eager"
    cases_per_operator = 1
    lacks = frozenset({"AffineGrid", "GridSample"})

    def test_only_eager_mode_is_screened_and_that_can_be_declined(self, tool):
        assert dict(tool.describe(mode="eager").screening) == {"kernels": "screen"}
        assert not tool.describe().screening
        assert not tool.describe(mode="eager", kernels="stock").screening
        module = pb.Module(name="hello", settings={"kernels": "screen"})
        with pytest.raises(grpc.RpcError, match="only with kernels=auto"):
            tool.stub.Define(pb.DefineRequest(module=module))

    def test_stock_settings_never_get_a_screened_kernel(self):
        """Neither from memory nor from the shared folder, which gains a file for each kernel."""
        program = f"""if True:
            import os, numpy as np
            from diffbench.backends.job import Job
            from diffbench.tools.jax.compiler import JaxCompiler
            compiler = JaxCompiler("cpu")
            os.environ.update(compiler.environment)
            model = Job.sample({{}}).serialized
            for kernels in {["screen", "screen", "stock", "stock", "screen"]}:
                job = Job(model, ".", {{"mode": "eager", "kernels": kernels}}, is_isolated=False)
                (y,) = compiler.build(job)({{"x": np.ones(2, np.float32)}})
                assert y.tolist() == [2, 2]
                print(len(os.listdir(compiler.scratch.name)))"""
        printed = subprocess.check_output([sys.executable, "-c", program], text=True)
        assert printed.split() == ["1", "1", "2", "2", "2"]

    @pytest.mark.parametrize("mode", ["eager", "compiled"])
    def test_a_failure_in_the_backward_pass_names_its_node(self, tool, mode):
        """JAX rebuilds the forward pass's frames for its traceback, without their globals."""
        model = """g (float[1,1,4,4] x) => (float[1,1,2,2] z) {
            r = Neg(x)  y = MaxPool<kernel_shape = [2, 2], dilations = [2, 2]>(r)  z = Neg(y)
        }"""
        x, seed = np.ones((1, 1, 4, 4), np.float32), np.ones((1, 1, 2, 2), np.float32)
        request = {"inputs": {"x": x}, "cotangents": {"z": seed}, "wrt": ["x"]}
        verdict, failure = tool.failure(model, request, function="gradient", mode=mode)
        assert (verdict, failure.node) == (Verdict.UNSUPPORTED, "y")
