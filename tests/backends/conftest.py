from contextlib import ExitStack, contextmanager

import grpc
import onnx.parser
import pytest

from diffbench.sdk import plugins, values
from diffbench.sdk.serving import serve_tool
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import tool_pb2 as pb
from diffbench.v1.tool_pb2_grpc import ToolServiceStub
from planted.backend import Planted


def parse(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')


class Served:
    """A tool behind real gRPC. Models are ONNX text, or parsed already."""

    def __init__(self, channel):
        self.stub = ToolServiceStub(channel)

    def describe(self, **settings):
        return self.stub.Describe(pb.DescribeRequest(settings=settings))

    def module(self, model, *, opset=18, isolated=False, memory=0, digests=(), **settings):
        model = parse(model, opset) if isinstance(model, str) else model
        source = pb.OnnxModel(serialized=model.SerializeToString(), data_digests=digests)
        return pb.Module(
            onnx=source, settings=settings, isolated=isolated, memory_limit_bytes=memory
        )

    def request(self, model, feeds, *, function="run", timeout=60, **options):
        return pb.EvaluateRequest(
            module=self.module(model, **options),
            function=function,
            input=values.encode(feeds),
            timeout_seconds=timeout,
        )

    def outputs(self, model, feeds, **options):
        response = self.stub.Evaluate(self.request(model, feeds, **options))
        assert not response.HasField("failure"), response.failure
        return values.decode(response.output)

    def failure(self, model, feeds, **options):
        response = self.stub.Evaluate(self.request(model, feeds, **options))
        assert response.HasField("failure"), values.decode(response.output)
        return Verdict.from_wire(response.failure.verdict), response.failure


@contextmanager
def _serving(name, **launch_options):
    backend = Planted if name == "planted" else plugins.find("tool", name).load()
    with _serving_tool(backend.open(launch_options)) as served:
        yield served


@contextmanager
def _serving_tool(tool):
    with (
        serve_tool(tool, "127.0.0.1:0") as address,
        grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        yield Served(channel)


@pytest.fixture
def serving():
    """Starts a service of the test's own."""
    return _serving


@pytest.fixture(scope="module")
def serving_tool():
    return _serving_tool


@pytest.fixture(scope="module")
def served():
    """Services that tests share, each started when it is first asked for."""
    started = {}

    def get(name):
        if name not in started:
            started[name] = stack.enter_context(_serving(name))
        return started[name]

    with ExitStack() as stack:
        yield get


@pytest.fixture(name="parse")
def parse_fixture():
    return parse
