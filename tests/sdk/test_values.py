import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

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


def round_trip(value):
    return decode(Value.FromString(encode(value).SerializeToString()))


@settings(derandomize=True, deadline=None)
@given(TREES)
def test_json_like_values_survive(value):
    assert round_trip(value) == value


@settings(derandomize=True, deadline=None)
@given(npst.arrays(DTYPES, npst.array_shapes(min_dims=0, min_side=0)))
def test_arrays_survive_in_any_layout_and_byte_order(array):
    back = round_trip(array.T)
    assert (back.dtype.name, back.shape) == (array.dtype.name, array.T.shape)
    np.testing.assert_array_equal(back, array.T)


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
    ],
)
def test_a_malformed_tensor_is_refused(tensor):
    with pytest.raises(BadInput):
        decode(Value(tensor_value=tensor))
