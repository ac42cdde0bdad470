"""A model sent over gRPC can never make a service read a path on its own disk."""

import grpc
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from diffbench.backends.ort import OnnxRuntime
from diffbench.sdk import values, wire
from diffbench.sdk.serving import serve_tool
from diffbench.v1 import tool_pb2 as pb
from diffbench.v1.tool_pb2_grpc import ToolServiceStub

OUTPUT = helper.make_tensor_value_info("y", TensorProto.UINT8, [6])


def external(location, **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.UINT8, dims=[6])
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=value)
    return tensor


def model_of(nodes, initializers=(), **fields):
    graph = helper.make_graph(nodes, "g", [], [OUTPUT], initializers)
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, **fields)


def as_initializer(tensor):
    return model_of([helper.make_node("Identity", ["w"], ["y"])], [tensor])


def as_attribute(tensor):
    return model_of([helper.make_node("Constant", [], ["y"], value=tensor)])


def in_subgraph(tensor):
    branch = as_initializer(tensor).graph
    true = onnx.numpy_helper.from_array(np.array(True), "c")
    node = helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)
    return model_of([node], [true])


def in_function(tensor):
    body = as_attribute(tensor)
    function = helper.make_function("local", "F", [], ["y"], body.graph.node, body.opset_import)
    return model_of([helper.make_node("F", [], ["y"], domain="local")], functions=[function])


@pytest.fixture(scope="module")
def stub():
    with (
        serve_tool(OnnxRuntime.open({}), "127.0.0.1:0") as address,
        grpc.insecure_channel(address, wire.OPTIONS) as channel,
    ):
        yield ToolServiceStub(channel)


@pytest.fixture
def secret(tmp_path):
    (tmp_path / "secret").write_bytes(b"secret")
    return str(tmp_path / "secret")


@pytest.mark.parametrize("wrap", [as_initializer, as_attribute, in_subgraph, in_function])
def test_a_tool_refuses_a_path_wherever_the_model_holds_it(stub, secret, wrap):
    module = pb.Module(onnx=pb.OnnxModel(serialized=wrap(external(secret)).SerializeToString()))
    with pytest.raises(grpc.RpcError) as refusal:
        stub.Evaluate(pb.EvaluateRequest(module=module, function="run", input=values.encode({})))
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert "names the path" in refusal.value.details()


@pytest.mark.parametrize("field", ["digest", "data_digests"])
def test_a_tool_takes_no_path_for_a_digest(stub, secret, field):
    source = pb.OnnxModel(serialized=as_initializer(external(secret)).SerializeToString())
    source.MergeFrom(pb.OnnxModel(**{field: secret if field == "digest" else [secret]}))
    with pytest.raises(grpc.RpcError) as refusal:
        stub.Define(pb.DefineRequest(module=pb.Module(onnx=source)))
    assert "not a SHA-256" in refusal.value.details()


def test_the_check_eval_refuses_a_path_too(bench, secret):
    digest = bench.upload(as_initializer(external(secret)).SerializeToString())
    run = bench.run("check", ["onnxruntime"], {"models": [{"name": "m", "digest": digest}]})
    (report,) = [values.decode_struct(event.report) for event in run if event.HasField("report")]
    assert "names the path" in report["problem"]
