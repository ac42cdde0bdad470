"""Runs an ONNX Runtime session on tensors of any type, those that NumPy itself lacks included."""

from __future__ import annotations

import ctypes
import re
from typing import Any

import onnx
import onnxruntime as ort

from diffbench.backends.job import Job, Unsupported

# `InferenceSession.run` refuses these types, or returns their bits as integers.
_FOREIGN = re.compile(r"\((?:bfloat16|float[468]e\w+|u?int[24])\)")


def run(session: Any, feeds: dict[str, Any], job: Job) -> list[Any]:
    overridden = [value for value in session.get_overridable_initializers() if value.name in feeds]
    types = [value.type for value in (*session.get_inputs(), *overridden, *session.get_outputs())]
    if not _FOREIGN.search("".join(types)):
        with job.stage("run"):
            return list(session.run(None, feeds))
    if any(not name.startswith("tensor(") or name == "tensor(string)" for name in types):
        raise Unsupported(f"the Python API cannot pass {' with '.join(sorted(set(types)))}")
    try:
        values = {name: _to_value(array) for name, array in feeds.items()}
    except Exception as error:
        raise Unsupported(f"the Python API cannot take an input: {error}") from None
    with job.stage("run"):
        outputs = session.run_with_ort_values(None, values)
    return [_to_array(value) for value in outputs]


def _to_value(array: Any) -> Any:
    # onnx packs types of less than a byte in the same way.
    tensor = onnx.numpy_helper.from_array(array)
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
    data = tensor.raw_data
    if len(data) != value.tensor_size_in_bytes():
        raise ValueError(f"it lays {array.dtype} out in its own way")
    ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def _to_array(value: Any) -> Any:
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
    return onnx.numpy_helper.to_array(tensor)
