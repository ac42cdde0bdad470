import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diffbench.intermediary.bridge.json_text import MAX_DEPTH, Garbled, dump, parse, with_arrays
from diffbench.sdk import values
from diffbench.v1.eval_pb2 import EvalServiceEvaluateResponse

numbers = st.integers(-(2**53), 2**53) | st.floats(allow_nan=False, allow_infinity=False)
documents = st.recursive(
    st.none() | st.booleans() | numbers | st.text() | st.lists(numbers),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


def relayed(text):
    message = EvalServiceEvaluateResponse()
    values.encode_into(message.round.evaluate.input, with_arrays(parse(text)))
    received = EvalServiceEvaluateResponse.FromString(message.SerializeToString())
    return json.loads(dump(values.decode(received.round.evaluate.input)))


@given(documents)
def test_any_document_survives_the_relay(document):
    assert relayed(json.dumps(document)) == document


@pytest.mark.parametrize(
    ("text", "dtype", "shape"),
    [
        ("[[1, 2], [3, 4]]", "int64", (2, 2)),
        ("[[1, 2], [3, 4.5]]", "float64", (2, 2)),
        ("[NaN, -Infinity]", "float64", (2,)),
        (f"[1, {10**400}]", "float64", (2,)),
    ],
)
def test_rectangular_numbers_become_one_array(text, dtype, shape):
    array = with_arrays(parse(text))
    assert (array.dtype, array.shape) == (dtype, shape)


def test_other_lists_stay_lists():
    assert with_arrays([[], []]) == [[], []]
    assert list(map(type, with_arrays([1, True]))) == [int, bool]
    assert [row.tolist() for row in with_arrays([[1], [2, 3]])] == [[1], [2, 3]]


def test_every_array_is_written_as_lists():
    arrays = [np.arange(6.0).reshape(2, 3).T, np.array(1.5), np.array([np.nan])]
    assert dump(arrays) == b"[[[0.0,3.0],[1.0,4.0],[2.0,5.0]],1.5,[null]]"


def test_the_nesting_limit_is_one_that_protobuf_can_carry():
    def nested(depth):
        return '{"a":' * depth + "[1]" + "}" * depth

    assert relayed(nested(MAX_DEPTH)) == json.loads(nested(MAX_DEPTH))
    with pytest.raises(Garbled, match="deep"):
        relayed(nested(MAX_DEPTH + 1))
