import math
from contextlib import suppress

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from diffbench.graphs.dtypes import FROM_ONNX
from diffbench.sdk.errors import BadInput
from diffbench.sdk.values import decode, encode
from diffbench.v1.value_pb2 import Tensor, Value

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
)
TREES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))
DTYPES = npst.boolean_dtypes() | npst.integer_dtypes() | npst.floating_dtypes()
ONNX_DTYPES = [dtype for dtype in FROM_ONNX.values() if dtype.kind != "O"]


def round_trip(value):
    return decode(Value.FromString(encode(value).SerializeToString()))


@given(TREES)
def test_json_like_values_survive(value):
    assert round_trip(value) == value


@given(npst.arrays(DTYPES, npst.array_shapes(min_dims=0, min_side=0)))
def test_arrays_survive_in_any_layout_and_byte_order(array):
    back = round_trip(array.T)
    assert (back.dtype.name, back.shape) == (array.dtype.name, array.T.shape)
    np.testing.assert_array_equal(back, array.T)


@given(st.sampled_from(ONNX_DTYPES), st.data())
def test_every_bit_of_every_onnx_dtype_survives(dtype, data):
    size = dtype.itemsize * data.draw(st.integers(0, 4))
    content = data.draw(st.binary(min_size=size, max_size=size))
    back = round_trip(np.frombuffer(content, dtype))
    assert (back.dtype, back.tobytes()) == (dtype, content)


@given(
    st.sampled_from(["string", "bool", "float32", "O", "U1", "V0", "f4,f4", "(2,)f4", "(", "f4,("])
    | st.text(),
    st.lists(st.integers(-1, 2) | st.just(2**62), max_size=3) | st.just([1] * 65),
    st.sampled_from([0, 1, 4, 8]).map(bytes),
    st.lists(st.text(), max_size=2),
)
def test_any_tensor_is_read_as_declared_or_refused(dtype, shape, data, strings):
    with suppress(BadInput):
        tensor = Tensor(dtype=dtype, shape=shape, data=data, strings=strings)
        assert list(decode(Value(tensor_value=tensor)).shape) == shape


def test_types_and_special_numbers_survive():
    back = round_trip([1, 1.0, True, -math.inf, math.nan])
    assert list(map(repr, back)) == ["1", "1.0", "True", "-inf", "nan"]
    assert round_trip(np.array([1.5], ml_dtypes.bfloat16)).dtype == ml_dtypes.bfloat16
    assert round_trip(np.array([["é", ""]])).tolist() == [["é", ""]]


@pytest.mark.parametrize(
    "tensor",
    [
        Tensor(dtype="float32", shape=[2], data=b"\0" * 4),
        Tensor(dtype="float32", shape=[-1, -1], data=b"\0" * 4),
        Tensor(dtype="object", shape=[1], data=b"\0" * 8),
        Tensor(dtype="nonsense"),
        Tensor(dtype="f4,("),
        Tensor(dtype="bool", shape=[1] * 65, data=b"\0"),
        Tensor(dtype="float32", shape=[0, 2**62, 2**62]),
    ],
)
def test_a_malformed_tensor_is_refused(tensor):
    with pytest.raises(BadInput):
        decode(Value(tensor_value=tensor))
