"""Whatever a tool returns gets a verdict, and a message that names the entry."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from diffbench.evals.autodiff.validation import exactly, judge, largest, near

RIGHT = [[1.0, 0.0], [-2.0, 4.0], [0.5, 3.0]]
EXPECTED = {"count": exactly(3), "matrix": near(RIGHT)}


@pytest.mark.parametrize(
    "matrix",
    [
        RIGHT,
        [[1, 0], [-2, 4], [0.5, np.array(3.0)]],
        list(np.array(RIGHT)),
        np.array(RIGHT, np.float32),
        np.array(RIGHT) + 4e-4,
    ],
)
@pytest.mark.parametrize("count", [3, 3.0, np.array(3)])
def test_right_numbers_pass_in_any_container(matrix, count):
    assert judge({"count": count, "matrix": matrix}, EXPECTED) == ("ok", "")


@pytest.mark.parametrize(
    ("matrix", "verdict", "message"),
    [
        (
            [[1, 0], [-2, 4.04], [0.5, 3]],
            "wrong-result",
            "[1][1] is 4.04, expected 4 within 0.0008",
        ),
        ([[1, np.nan], *RIGHT[1:]], "wrong-result", "[0][1] is nan, expected 0 within 0.0008"),
        ([[1, None], *RIGHT[1:]], "wrong-result", "[0][1] is None, expected real numbers"),
        ([[True, 0], *RIGHT[1:]], "wrong-result", "[0][0] is True, expected real numbers"),
        ([["1", 0], *RIGHT[1:]], "wrong-result", "[0][0] is '1', expected real numbers"),
        (np.array(RIGHT).T, "wrong-shape", " has shape [2, 3], expected [3, 2]"),
        (1.0, "wrong-shape", " has shape [], expected [3, 2]"),
        ([[1], *RIGHT[1:]], "wrong-shape", " is ragged, expected shape [3, 2]"),
        ({"a": 1}, "wrong-shape", " is an object with keys ['a'], expected real numbers"),
        (
            np.array(RIGHT, complex),
            "wrong-result",
            " is an array of complex128 with shape [3, 2], expected real numbers",
        ),
    ],
)
def test_a_fault_is_named(matrix, verdict, message):
    assert judge({"count": 3, "matrix": matrix}, EXPECTED) == (verdict, f"output.matrix{message}")


def test_keys_and_integers_are_exact():
    message = "output is an object with keys ['count'], expected keys ['count', 'matrix']"
    assert judge({"count": 3}, EXPECTED) == ("wrong-shape", message)
    message = "output is 898616965, expected 898616964"
    assert judge(898_616_965, exactly(898_616_964)) == ("wrong-result", message)


def test_a_small_column_is_held_to_its_own_scale():
    right = np.array([[100, 0.1], [-50, 0.2]])
    spoiled = right * [1, 1.01]
    assert judge(spoiled, near(right))[0] == "ok"
    assert judge(spoiled, near(right, scale=largest(right, 0)))[0] == "wrong-result"


def test_a_sum_that_cancels_is_held_to_the_rounding_of_its_terms():
    verdicts = [judge(output, near(0, terms=1000))[0] for output in (1e-4, 1e-2)]
    assert verdicts == ["ok", "wrong-result"]


@pytest.mark.parametrize("row", [0, 10_922, 10_923, 49_999])
def test_no_row_of_a_long_output_is_skipped(row):
    spoiled = np.ones((50_000, 3))
    spoiled[row, 2] = 0
    assert judge(spoiled, near(np.ones_like(spoiled)))[1].startswith(f"output[{row}][2] is 0,")


leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.text(),
    st.binary(),
    arrays.arrays(arrays.scalar_dtypes(), st.sampled_from([(), (0,), (2,), (3, 2)])),
)
anything = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))


@given(anything)
def test_no_output_crashes_the_judge(output):
    for verdict, message in (
        judge({"count": 3, "matrix": output}, EXPECTED),
        judge(output, EXPECTED),
        judge(output, exactly(0.123456789)),
    ):
        assert verdict.accuses and 0 < len(message) < 400
