"""Models as PyTorch's TorchScript exporter writes them. Its other exporter needs onnxscript."""

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")

ORT = ["--tool", "onnxruntime"]


def export(path, module, example, **options):
    torch.onnx.export(module.eval(), (example,), path, input_names=["x"], dynamo=False, **options)
    return path


def test_exports_are_wholly_decided(remote):
    torch.manual_seed(0)
    mlp = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3), nn.Softmax(-1))
    cnn = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU6(), nn.MaxPool2d(2))
    rows, images = torch.ones(2, 4), torch.ones(2, 3, 8, 8)
    exports = {
        "dynamic": (mlp, rows, {"dynamic_axes": {"x": {0: "batch"}}}),
        "ir3": (mlp, rows, {"opset_version": 7, "keep_initializers_as_inputs": True}),
        "functions": (mlp, rows, {"export_modules_as_functions": True, "opset_version": 17}),
        "images": (cnn, images, {"dynamic_axes": {"x": [0, 2, 3]}}),
        "lstm": (nn.LSTM(4, 5), torch.ones(3, 1, 4), {"dynamic_axes": {"x": {0: "seq"}}}),
    }
    paths = [
        export(remote.folder / f"{name}.onnx", module, example, **options)
        for name, (module, example, options) in exports.items()
    ]
    cases = remote.json("check", *paths, *ORT, status=0)["cases"]
    outcomes = [(case["decided"], case["tools"]["onnxruntime"]["verdict"]) for case in cases]
    assert outcomes == [(1, "ok")] * len(exports)


def test_a_length_that_tracing_fixed_is_the_models_fault(remote):
    block = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True))
    axes = {"x": {0: "batch", 1: "seq"}}
    path = export(remote.folder / "block.onnx", block, torch.ones(2, 5, 8), dynamic_axes=axes)
    assert "the made-up x [1, 16, 8]" in remote.refusal("check", path, *ORT)
    (case,) = remote.json("check", path, *ORT, "--dim", "seq=5", status=0)["cases"]
    assert case["tools"]["onnxruntime"]["verdict"] == "ok"
