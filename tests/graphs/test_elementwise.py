"""Elementwise operators at the points where the specification is exact, or silent."""

import numpy as np
import pytest

INF, NAN = np.inf, np.nan
OPEN = None
# x again, with the rounding of two nodes.
BLURRED = "s = Sqrt(x) r = Mul(s, s)"


def row(body, x, y, *, types=("float", "float"), constants="", opset=21):
    source, target = types
    initializers = f"<{constants}>" if constants else ""
    return f"({source}[] x) => ({target}[] y) {initializers} {{ {body} }}", opset, x, y


ANSWERS = {
    "cast truncates, within range": row(
        "y = Cast<to=3>(x)", [-2.9, 127.9, 128, NAN], [-2, 127, OPEN, OPEN], types=("float", "int8")
    ),
    "cast wraps integers": row("y = Cast<to=3>(x)", [200], [-56], types=("int16", "int8")),
    "cast near an integer": row(
        f"{BLURRED} y = Cast<to=6>(r)", [2, 2.5], [OPEN, 2], types=("float", "int32")
    ),
    "cast of a blurred zero": row(
        f"{BLURRED} d = Sub(r, x) y = Cast<to=9>(d)", [2], [OPEN], types=("float", "bool")
    ),
    "cast overflows": row("y = Cast<to=10>(x)", [1e6, 2], [INF, 2], types=("float", "float16")),
    "a cast's overflow may be skipped": row(
        "h = Cast<to=10>(x) y = Cast<to=1>(h)", [1e6, INF, 2], [OPEN, INF, 2]
    ),
    "float8 rounds and saturates": row(
        "h = Cast<to=17>(x) y = Cast<to=1>(h)", [1.0625, 1.1, 1e6], [1, 1.125, 448]
    ),
    "only the type of CastLike's target counts": row(
        "n = Sign(x) y = CastLike(c, n)", [NAN, 1], [3], constants="int32[1] c = {3}"
    ),
    "bits of a computed value": row(
        "s = Sqrt(x) y = BitCast<to=6>(s)", [2], [OPEN], types=("float", "int32"), opset=26
    ),
    "comparison at a tie": row(
        f"{BLURRED} y = Less(r, c)", [2, 1.5], [OPEN, 1], types=("float", "bool"),
        constants="float c = {2}",
    ),
    "NaN equals nothing": row("y = Equal(x, x)", [NAN, INF], [0, 1], types=("float", "bool")),
    "Where ignores the other branch": row(
        "n = IsNaN(x) s = Sign(x) y = Where(n, c, s)", [NAN, -3], [7, -1], constants="float c = {7}"
    ),
    "crossed bounds": row(
        "y = Clip(x, a, b)", [0, 9], [1, 1], constants="float a = {2}, float b = {1}"
    ),
    "crossed bounds before opset 13": row(
        "y = Clip(x, a, b)", [0], [OPEN], constants="float a = {2}, float b = {1}", opset=12
    ),
    "missing bound": row("y = Clip(x, a)", [-INF, INF], [0, OPEN], constants="float a = {0}"),
    "root as a power": row(
        "y = Pow(x, c)", [4, INF, -INF, -1], [2, INF, OPEN, OPEN], constants="float c = {0.5}"
    ),
    "integer power": row(
        "y = Pow(x, c)", [-3, 2000], [-27, OPEN], types=("int32", "int32"), constants="int8 c = {3}"
    ),
    "remainder at a wrap": row(
        f"{BLURRED} y = Mod<fmod=1>(r, c)", [6, 7], [OPEN, 1], constants="float c = {3}"
    ),
    "floored remainder": row("y = Mod(x, c)", [-1, 6], [2, 0], constants="float c = {3}", opset=28),
    "long shift": row(
        'y = BitShift<direction="LEFT">(x, x)', [7, 8], [128, 0], types=("uint8", "uint8"), opset=28
    ),
    "long shift before opset 28": row(
        'y = BitShift<direction="LEFT">(x, x)', [7, 8], [128, OPEN], types=("uint8", "uint8")
    ),
    "logarithm": row("y = Log(x)", [0, -1, INF], [-INF, NAN, INF]),
    "Softplus where its formula overflows": row("y = Softplus(x)", [50, 100], [50, OPEN]),
    "threshold": row(f"{BLURRED} y = ThresholdedRelu<alpha=2.0>(r)", [2, 1, 3], [OPEN, 0, 3]),
    "exact ties go to even": row(
        "y = QuantizeLinear(x, c)", [0.25, 0.75, 1e30, -INF, NAN], [0, 2, 255, 0, OPEN],
        types=("float", "uint8"), constants="float c = {0.5}",
    ),
    "inexact ties": row(
        "y = QuantizeLinear(x, c)", [0.25, 0.26], [OPEN, 3], types=("float", "uint8"),
        constants="float c = {0.1}",
    ),
    "a short last block": row(
        "y = DequantizeLinear<axis=0, block_size=2>(x, c)", [1, 2, 3], [2, 4, 30],
        types=("int8", "float"), constants="float[2] c = {2, 10}",
    ),
    "dynamic scale of zeros": row("q, y, z = DynamicQuantizeLinear(x)", [0, 0], 1),
    "training with ratio 0": row(
        "y = Dropout(x, r, t)", [3], [3], constants="float r = {0}, bool t = {1}"
    ),
    "random dropout": row(
        "y = Dropout(x, r, t)", [3], [OPEN], constants="float r = {0.5}, bool t = {1}"
    ),
}  # fmt: skip


@pytest.mark.parametrize(("text", "opset", "x", "y"), ANSWERS.values(), ids=ANSWERS)
def test_answer(judge_of, text, opset, x, y):
    value, _, decided = judge_of(text, opset, x=x).expectation(0)
    answers = np.array(y, object)
    is_fixed = np.not_equal(answers, OPEN)
    assert decided.tolist() == is_fixed.tolist()
    np.testing.assert_allclose(value[decided].astype(float), answers[is_fixed].astype(float), 1e-6)


def test_a_chain_of_casts_may_skip_its_rounding(judge_of):
    text, opset, x, _ = row("h = Cast<to=10>(x) y = Cast<to=1>(h)", np.float32([0.1]), None)
    judge = judge_of(text, opset, x=x)
    answers = (x, x.astype(np.float16).astype(np.float32), x * np.float32(1.01))
    assert [judge.compare([y]).verdict for y in answers] == ["ok", "ok", "wrong-result"]


@pytest.mark.parametrize(
    ("body", "verdict"), [("y = Tanh(x)", "ok"), ("y = Shrink(x)", "wrong-result")]
)
def test_only_an_approximation_may_compute_float64_in_float32(judge_of, body, verdict):
    judge = judge_of(f"(double[] x) => (double[] y) {{ {body} }}", x=[0.7])
    narrowed = judge.expectation(0).value.astype(np.float32).astype(np.float64)
    assert judge.compare([narrowed]).verdict == verdict


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Mod(x, x)", "fmod must be 1 for floats"),
        ("y = Clip(x, x)", "every input but the first must be a scalar"),
        ("y = Cast<to=99>(x)", "99 is not an element type"),
        ("y = QuantizeLinear<axis=0>(x, c)", "the scale must have shape [2]"),
        ('y = Gelu<approximate="fast">(x)', "approximate must be none or tanh"),
    ],
)
def test_invalid_nodes_are_named(judge_of, body, reason):
    text, opset, x, _ = row(body, [1, 2], None, constants="float[3] c = {1, 2, 3}")
    assert judge_of(text, opset, x=x).invalid.endswith(reason)


def test_tools_may_differ_after_a_random_dropout(judge_of):
    body = "d = Dropout(x, r, t) y = custom.Relu(d)"
    text, opset, x, _ = row(body, [1], None, constants="float r = {0.5}, bool t = {1}")
    judge = judge_of(text, opset, x=x)
    assert judge.unexplained_difference([np.float32([0])], [np.float32([2])]) is None
