"""Runs an OpenVINO model on tensors of any type, those that NumPy itself lacks included."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import openvino as ov

from diffbench.backends.job import Job, Unsupported

# OpenVINO's arrays show the bits of these types as some other type.
_FOREIGN = {
    "bf16": "BFLOAT16",
    "f8e4m3": "FLOAT8E4M3FN",
    "f8e5m2": "FLOAT8E5M2",
    "f8e8m0": "FLOAT8E8M0",
    "f4e2m1": "FLOAT4E2M1",
    "i4": "INT4",
    "u4": "UINT4",
    "u2": "UINT2",
}


def run(
    compiled: Any, get_request: Callable[[], Any], feeds: dict[str, Any], job: Job
) -> list[Any]:
    graph = job.model.graph
    for value in (*job.inputs, *graph.output):
        if value.type.WhichOneof("value") not in ("tensor_type", None):
            raise Unsupported(f"{value.name!r} is not a tensor")
    # By position, because removing an Identity can rename an input.
    arrays = list(feeds.values())
    if len(arrays) != len(compiled.inputs):
        raise Unsupported("the compiled model's inputs cannot be matched with the graph's")
    inputs = [_to_input(*pair) for pair in zip(arrays, compiled.inputs, strict=True)]
    with job.stage("run"):
        request = get_request()
        request.infer(inputs, share_outputs=True)
    return [_to_array(tensor) for tensor in request.output_tensors]


def _to_input(array: Any, port: Any) -> Any:
    if array.dtype.kind == "O":
        return array.astype(str)
    if port.element_type.get_type_name() not in _FOREIGN:
        return array
    tensor = ov.Tensor(port.element_type, ov.Shape(list(array.shape)))
    # onnx packs types of less than a byte in the same way.
    data = np.frombuffer(onnx.numpy_helper.from_array(array).raw_data, np.uint8)
    tensor.data.reshape(-1).view(np.uint8)[:] = data
    return tensor


def _to_array(tensor: Any) -> Any:
    name = tensor.element_type.get_type_name()
    if name == "string":
        return tensor.str_data
    if name not in _FOREIGN:
        return tensor.data.copy()
    data_type = onnx.TensorProto.DataType.Value(_FOREIGN[name])
    raw = onnx.TensorProto(data_type=data_type, dims=tensor.shape, raw_data=tensor.data.tobytes())
    return onnx.numpy_helper.to_array(raw)
