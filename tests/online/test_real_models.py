"""`check` on pretrained models from Hugging Face."""

import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file


def minilm(folder):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    (node,) = (n for n in onnx.load(path).graph.node if n.name.endswith("3/output/dense/MatMul"))
    return path, node.output[0]


def resnet(folder):
    """The hub has only ResNet-18's weights, so the graph is built here."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes = []

    def add(op, *inputs, **attrs):
        nodes.append(helper.make_node(op, inputs, [f"{op}_{len(nodes)}"], **attrs))
        return nodes[-1].output[0]

    def convolve(x, conv, norm, stride):
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
        statistics = [
            f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")
        ]
        return add("BatchNormalization", x, *statistics)

    x = add("Relu", convolve("image", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in (1, 2, 3, 4) for index in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = add("Relu", convolve(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = convolve(y, f"{block}.conv2", f"{block}.bn2", 1)
        if stride == 2:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = add("Relu", add("Add", x, y))
    x = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, [1, 1000])],
        [numpy_helper.from_array(w, name) for name, w in weights.items() if w.ndim],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "resnet18.onnx")
    convolutions = [node.output[0] for node in nodes if node.op_type == "Conv"]
    return folder / "resnet18.onnx", convolutions[10]


@pytest.mark.parametrize("make", [minilm, resnet])
def test_no_false_alarm_and_a_layer_off_by_one_percent_is_named(cli, make):
    path, layer = make(cli.folder)
    faulty = f"planted:fault=one-percent,node={layer}"
    tools = [word for tool in ("tvm", "onnxruntime", faulty) for word in ("--tool", tool)]
    (case,) = cli.json("check", path, *tools, status=1)["cases"]
    assert case["decided"] > 0.99 and not case["disagree"]
    assert [tool["verdict"] for tool in case["tools"].values()] == ["ok", "ok", "wrong-result"]
    assert case["tools"][faulty]["node"].endswith(f"computes {layer}")
