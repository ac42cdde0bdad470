"""Python values to and from the protocol's `Value`."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the names "bfloat16", "float8_e4m3fn", ...)
import numpy as np
from numpy.typing import NDArray

from diffbench.sdk.errors import BadInput
from diffbench.v1.value_pb2 import Struct, Tensor, Value

# Protobuf parses 100 levels of messages, and a level of a Value takes up to three.
MAX_DEPTH = 30


def encode(value: object) -> Value:
    """Takes None, bool, int, float, str, bytes, NumPy arrays, and lists and dicts of them."""
    message = Value()
    encode_into(message, value)
    return message


def encode_struct(fields: Mapping[str, object]) -> Struct:
    return encode(fields).struct_value


def encode_into(message: Value, value: object, depth: int = 0) -> None:
    """Fills a message in place, which spares a large tensor one copy per level of nesting."""
    _check_depth(depth)
    match value:
        case None:
            message.SetInParent()
        case np.ndarray() | np.generic():
            _encode_tensor(message.tensor_value, np.asarray(value))
        case bool():
            message.bool_value = value
        case int():
            message.int_value = value
        case float():
            message.double_value = value
        case str():
            message.string_value = value
        case bytes():
            message.bytes_value = value
        case list() | tuple():
            message.list_value.SetInParent()
            for item in value:
                encode_into(message.list_value.values.add(), item, depth + 1)
        case Mapping():
            message.struct_value.SetInParent()
            for key, item in value.items():
                encode_into(message.struct_value.fields[key], item, depth + 1)
        case _:
            raise TypeError(f"a {type(value).__name__} cannot travel as a Value")


def decode(message: Value, depth: int = 0) -> Any:
    """Tensors come back as read-only arrays."""
    _check_depth(depth)
    match kind := message.WhichOneof("kind"):
        case None:
            return None
        case "tensor_value":
            return _decode_tensor(message.tensor_value)
        case "list_value":
            return [decode(item, depth + 1) for item in message.list_value.values]
        case "struct_value":
            return decode_struct(message.struct_value, depth)
        case _:
            return getattr(message, kind)


def decode_struct(message: Struct, depth: int = 0) -> dict[str, Any]:
    # Protobuf's maps have no order, and whatever is derived from them must not vary between runs.
    return {key: decode(message.fields[key], depth + 1) for key in sorted(message.fields)}


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise BadInput(f"a value is nested more than {MAX_DEPTH} deep")


def _encode_tensor(message: Tensor, array: NDArray[Any]) -> None:
    message.shape.extend(array.shape)
    if array.dtype.kind in "OSU":
        message.dtype = "string"
        message.strings.extend(array.flat)
    else:
        message.dtype, little_endian = _on_the_wire(array.dtype)
        message.data = array.astype(little_endian, copy=False).tobytes()


@cache
def _on_the_wire(dtype: np.dtype[Any]) -> tuple[str, np.dtype[Any]]:
    """NumPy works a name out anew each time, which takes longer than copying a small tensor."""
    return dtype.name, dtype.newbyteorder("<")


def _decode_tensor(message: Tensor) -> NDArray[Any]:
    shape = tuple(message.shape)
    try:
        if message.dtype == "string":
            flat = np.array(list(message.strings), dtype=object)
        else:
            flat = np.frombuffer(message.data, np.dtype(message.dtype))
        if min(shape, default=0) < 0 or math.prod(shape) != flat.size:
            raise BadInput(f"a tensor of shape {list(shape)} holds {flat.size} elements")
        return flat.reshape(shape)
    # NumPy reads a dtype that holds a comma with Python's parser.
    except (TypeError, ValueError, SyntaxError) as error:
        raise BadInput(f"malformed {message.dtype!r} tensor: {error}") from None
