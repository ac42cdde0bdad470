"""The judge on small graphs: what it must forgive, what it must catch, and what it cannot know."""

import numpy as np
import pytest

from diffbench.graphs.ir import Node
from diffbench.graphs.judge import judge_node

INF, NAN = np.inf, np.nan
LOWEST = float(np.finfo(np.float32).min)


def graph(body, dtype="float", inputs="x"):
    declared = ", ".join(f"{dtype}[] {name}" for name in inputs)
    return f"({declared}) => ({dtype}[] y) {{ {body} }}"


def verdict(judge, values):
    return judge.compare([np.array(values, judge.case.graph.outputs[0].dtype)]).verdict


def decided(judge):
    return judge.expectation(0).decided.astype(int).tolist()


# (body, dtype, feeds, which output elements are decided)
UNDECIDED = {
    "floor near an integer": ("s = Sqrt(x) p = Mul(s, s) y = Floor(p)", "float", [2, 2.5], [0, 1]),
    "round near a half": ("s = Sqrt(x) p = Mul(s, s) y = Round(p)", "float", [2, 2.5], [1, 0]),
    "floor of an exact integer": ("p = Add(x, x) y = Floor(p)", "float", [2, 3], [1, 1]),
    "sign after cancellation": (
        "s = Sqrt(x) p = Mul(s, s) d = Sub(p, x) y = Sign(d)", "float", [2], [0],
    ),
    "domain edge": ("s = Sqrt(x) p = Mul(s, s) d = Sub(p, x) y = Sqrt(d)", "float", [2, 3], [0, 0]),
    "pole": ("s = Sqrt(x) p = Mul(s, s) d = Sub(p, x) y = Div(x, d)", "float", [2], [0]),
    "sign of NaN": ("y = Sign(x)", "float", [NAN, -INF], [0, 1]),
    "NaN in a maximum": ("y = ReduceMax<axes=[1], keepdims=0>(x)", "float", [[NAN], [1]], [0, 1]),
    "computed zero": ("n = Neg(x) m = Max(x, n) y = Reciprocal(m)", "float", [0, 1], [0, 1]),
    "overflow": ("p = Mul(x, x) y = Div(p, x)", "float16", [300, 3], [0, 1]),
    "float64 overflow": ("y = Mul(x, x)", "double", [1e200, 1e100], [0, 1]),
    "overflow in a norm": (
        "y = ReduceL2<axes=[1], keepdims=0>(x)", "float", [[1e30], [1e10]], [0, 1],
    ),
    "overflow in a product": (
        "y = ReduceProd<axes=[1], keepdims=0>(x)", "float", [[1e30, 1e30, 0], [1, 2, 0]], [0, 1],
    ),
    "flushed result": ("e = Exp(x) y = Sign(e)", "float", [-95, -1000, -5], [0, 0, 1]),
    "flushed input": ("y = Sign(x)", "float", [1e-42, 1e-30], [0, 1]),
    "lost phase": ("e = Exp(x) y = Sin(e)", "float", [30, 1], [0, 1]),
    "integer overflow": ("y = Add(x, x)", "int32", [2**30, 2**30 - 1], [0, 1]),
    "absolute value of the lowest": ("y = Abs(x)", "int64", [-(2**63), 1 - 2**63], [0, 1]),
    "fractional mean": (
        "y = ReduceMean<axes=[1], keepdims=0>(x)", "int64", [[1, 2], [2**53, 1], [1, 3]], [0, 0, 1],
    ),
    "overflow against an infinity": (
        "y = ReduceMean<axes=[1], keepdims=0>(x)", "float", [[3e38, 3e38, -INF]], [0],
    ),
    "through data movement": (
        "s = Sign(x) y = Concat<axis=0>(s, x, s)", "float", [NAN, 1], [0, 1, 1, 1, 0, 1],
    ),
    "through a product": (
        "s = Sign(x) y = MatMul(s, x)", "float", [[NAN, 1], [1, 1]], [[0, 0], [0, 1]],
    ),
    "through a window": (
        "y = MaxPool<kernel_shape=[2]>(x)", "float", [[[NAN, 1, 2]]], [[[0, 1]]],
    ),
}  # fmt: skip


@pytest.mark.parametrize(("body", "dtype", "x", "mask"), UNDECIDED.values(), ids=UNDECIDED)
def test_exactly_the_open_elements_are_undecided(judge_of, body, dtype, x, mask):
    judge = judge_of(graph(body, dtype), opset=17, x=x)
    assert decided(judge) == mask
    assert judge.decided == np.mean(mask)


# (body, dtype, feeds, a right answer, a wrong answer)
CHECKED = {
    "given zero": ("y = Reciprocal(x)", "float", [0.0, -0.0], [INF, -INF], [INF, INF]),
    "infinity": ("y = Relu(x)", "float", [-INF, INF], [0, INF], [NAN, INF]),
    "root of a negative": ("y = Sqrt(x)", "float", [-1], [NAN], [0]),
    "masked softmax": ("y = Softmax(x)", "float", [-INF, 1], [0, 1], [NAN, 1]),
    "large logits": ("y = Softmax(x)", "float", [1000, 1000], [0.5, 0.5], [NAN, NAN]),
    "large integers": ("y = Add(x, x)", "int64", [2**60 + 1], [2**61 + 2], [2**61]),
    "float64": ("y = Sqrt(x)", "double", [2], [2**0.5 + 3e-16], [np.float32(2**0.5)]),
    "sigmoid's floor": ("y = Sigmoid(x)", "float", [-30], [1.2e-7], [1e-5]),
    "float16 kept wider": (
        "p = Mul(x, x) q = Add(p, x) y = Sub(q, p)", "float16", [10.1], [10.1], [12],
    ),
}  # fmt: skip


@pytest.mark.parametrize(("body", "dtype", "x", "right", "wrong"), CHECKED.values(), ids=CHECKED)
def test_specified_answers_are_checked(judge_of, body, dtype, x, right, wrong):
    judge = judge_of(graph(body, dtype), x=x)
    assert verdict(judge, right) == "ok"
    assert verdict(judge, wrong) == "wrong-result"


def test_integer_division_truncates(judge_of):
    judge = judge_of(graph("y = Div(a, b)", "int64", "ab"), a=[-11, 11, 2**62 + 1], b=[3, -3, 1])
    assert judge.expectation(0).value.tolist() == [-3, -3, 2**62 + 1]


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_a_running_sum_is_forgiven(judge_of, dtype):
    judge = judge_of(graph("y = ReduceL1<keepdims=0>(x)", dtype), x=[0.1] * 4096)
    assert verdict(judge, np.cumsum(judge.case.feeds["x"])[-1]) == "ok"


def test_a_kink_just_beyond_the_value_is_allowed_for(judge_of):
    x = np.linspace(1, 2, 20_000, dtype=np.float32)
    judge = judge_of(graph("s = Sqrt(x) p = Mul(s, s) d = Sub(p, x) y = Relu(d)"), x=x)
    assert verdict(judge, np.maximum(np.sqrt(x) ** 2 - x, 0)) == "ok"
    assert judge.decided == 1


def test_an_attention_mask_is_not_overflow(judge_of):
    body = "h = Sub(o, m) b = Mul(h, l) e = Sin(x) s = Add(e, b) y = Softmax(s)"
    judge = judge_of(graph(body, inputs="xmol"), x=[1, 1, 2], m=[1, 1, 0], o=1, l=LOWEST)
    assert judge.decided == 1
    assert verdict(judge, [0.5, 0.5, 0]) == "ok"
    assert verdict(judge, [0.5005, 0.4995, 0]) == "wrong-result"


def test_tied_indices_are_undecided(judge_of):
    text = "(float[] x) => (int64[] i) { y, i = MaxPool<kernel_shape=[2]>(x) }"
    assert decided(judge_of(text, x=[[[3, 3, 1]]])) == [[[0, 1]]]


@pytest.mark.parametrize(("opset", "share"), [(11, 0.25), (13, 0.5)])
def test_meaning_follows_the_opset(judge_of, opset, share):
    judge = judge_of(graph("y = Softmax<axis=1>(x)"), opset, x=np.zeros((1, 2, 2)))
    assert (judge.expectation(0).value == share).all()


def test_faults_are_described(judge_of):
    judge = judge_of(graph("y = Neg(x)"), x=[1, 2])
    assert judge.compare([np.float32([-1, 5])]) == (
        "wrong-result",
        "y",
        "y[1] is 5.0, expected -2.0 within 0 (1 of 2 elements are wrong).",
    )
    assert judge.compare([np.float32([[-1, -2]])])[:2] == ("wrong-shape", "y")
    assert judge.compare([np.float64([-1, -2])])[:2] == ("wrong-dtype", "y")
    assert judge.compare([]).verdict == "wrong-shape"


def test_a_match_on_undecided_values_is_not_a_pass(judge_of):
    judge = judge_of(graph("s = Sqrt(x) p = Mul(s, s) y = Floor(p)"), x=[4])
    assert [verdict(judge, y) for y in ([4], [3], [4, 4])] == ["undecided"] * 2 + ["wrong-shape"]


def test_unknown_operators_leave_only_their_dependents_open(judge_of):
    text = "(float[2] x) => (float[2] y, float[2] z) { u = custom.Relu(x) y = Neg(u) z = Abs(x) }"
    judge = judge_of(text, x=[1, -2])
    one, z = np.float32([1, 2]), np.float32([1, 2])
    assert (judge.unknown_operators, judge.elements, judge.decided) == (["custom.Relu"], 4, 0.5)
    assert judge.expectation(0) is None
    assert set(judge.values) == {"x", "z"}
    assert judge.compare([one, z]).verdict == "ok"
    assert judge.unexplained_difference([one, z], [one * 1.0001, z + 1]) is None
    assert judge.unexplained_difference([one, z], [one * 1.1, z]).startswith("y[1] is 2.0 in one")


@pytest.mark.parametrize(
    ("text", "unknown"),
    [
        ('() => (string[1] y) <string[1] s = {"a"}> { y = Identity(s) }', ["Identity"]),
        ("(seq(float[1]) s) => (seq(float[1]) y) { y = Identity(s) }", ["Identity"]),
        (
            """() => (float[1] y) <bool c = {1}, float[1] w = {1}> { y = If<
                then_branch = a () => (float[1] p) { p = Neg(w) },
                else_branch = b () => (float[1] q) { q = Abs(w) }>(c) }""",
            ["If"],
        ),
    ],
)
def test_what_cannot_be_represented_is_unknown(judge_of, text, unknown):
    judge = judge_of(text)
    assert (judge.invalid, judge.unknown_operators) == (None, unknown)
    assert judge.compare([np.ones(1)]).verdict == "undecided"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Add(x, w)", "the Add that computes y: shapes [2] and [3] do not broadcast"),
        ("y = Softmax<axis=3>(x)", "axis 3 is out of range for rank 1"),
        ("y = Concat(x, w)", "attribute axis is missing"),
        ("y = Relu<alpha=1.0>(x)", "opset 18 has no attribute alpha"),
        ("y = Relu(x, w)", "it cannot take 2 inputs"),
        ("y = Relu(v)", "Relu reads 'v' before anything computes it"),
    ],
)
def test_an_invalid_model_accuses_nobody(judge_of, body, reason):
    judge = judge_of(graph(body, inputs="xw"), x=[1, 2], w=[1, 2, 3])
    assert judge.invalid.endswith(reason)
    assert verdict(judge, [0]) == "undecided"


def test_an_initializer_is_the_default_of_its_input(judge_of):
    text = "(float[1] w) => (float[1] y) <float[1] w = {2}> { y = Neg(w) }"
    assert judge_of(text).values["y"] == -2
    assert judge_of(text, w=[3]).values["y"] == -3


def test_one_node_can_be_judged_alone():
    judge = judge_node(Node("Mul", ("a", "a"), ("y",)), 18, [np.float32([1.5])] * 2)
    assert judge.compare([np.float32([2.25])]).verdict == "ok"
    assert judge.compare([np.float32([2.26])]).verdict == "wrong-result"


@pytest.mark.parametrize("junk", [None, {}, [], [np.float32([1]), np.float32([1, 2])]])
@pytest.mark.parametrize("op", ["Relu", "custom.Relu"])
def test_a_declared_tensor_must_be_a_tensor(judge_of, op, junk):
    assert judge_of(graph(f"y = {op}(x)"), x=[1]).compare([junk])[:2] == ("wrong-shape", "y")


def test_sequences_are_compared_item_by_item(judge_of):
    judge = judge_of("(float[2] x) => (seq(float[1]) y) { y = SplitToSequence(x) }", x=[1, 2])
    one, two = np.float32([1]), np.float32([2])
    assert judge.unexplained_difference([[one, two]], [[one, two]]) is None
    assert "y[1][0] is 2.0" in judge.unexplained_difference([[one, two]], [[one, one]])
    assert "a sequence of 1" in judge.unexplained_difference([[one, two]], [[one]])


def test_rounding_explains_only_so_much_of_a_float16_softmax(judge_of):
    x, w = np.random.default_rng(0).standard_normal((2, 64, 64)).astype(np.float16)
    judge = judge_of(graph("t = MatMul(x, w) y = Softmax(t)", "float16", "xw"), x=x[:4], w=w)
    powers = np.exp(np.float64(x[:4] @ w))
    y = np.float16(powers / powers.sum(1, keepdims=True))
    assert judge.why_undecided.startswith("rounding alone")
    assert judge.beyond_rounding([y]) is None
    for junk in (NAN, 1000):
        assert "256 of 256" in judge.beyond_rounding([np.full_like(y, junk)])


def test_a_quantizer_may_break_a_tie_either_way_and_no_more(judge_of):
    body = "r = Sqrt(x) p = Mul(r, r) q = QuantizeLinear(p, s) y = DequantizeLinear(q, s)"
    judge = judge_of(graph(body, inputs="xs"), x=[0.75], s=0.3)
    found = [judge.beyond_rounding([np.float32([y])]) for y in (0.6, 0.9, 9)]
    assert (judge.decided, [bool(line) for line in found]) == (0, [False, False, True])


@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("y = Sign(x)", NAN),
        ("s = Sqrt(x) p = Mul(s, s) d = Sub(p, x) y = Div(x, d)", 2),
        ("s = Sqrt(x) p = Mul(s, s) d = Sub(p, x) y = Mod<fmod=1>(x, d)", 2),
    ],
)
def test_anything_goes_at_a_pole_or_where_the_text_is_silent(judge_of, body, x):
    judge = judge_of(graph(body), x=[x])
    assert judge.beyond_rounding([np.float32([INF])]) is None
    assert "unspecified" in judge.why_undecided


def test_the_cause_of_doubt_is_a_node_that_an_output_hangs_on(judge_of):
    judge = judge_of(graph("t, mask = Dropout(x) y = Sign(t)"), opset=11, x=[NAN])
    assert judge.why_undecided.endswith("starting at the Sign that computes y")


def test_behind_an_unknown_operator_a_jump_forgives_all_but_garbage(judge_of):
    judge = judge_of(graph("u = custom.Sum(x) y = Floor(u)"), x=[4])
    four = [np.float32([4])]
    assert judge.unexplained_difference(four, [np.float32([3])]) is None
    assert judge.unexplained_difference(four, [np.float32([NAN])])
    assert judge.unexplained_difference(four, [np.float32([1000])])


@pytest.mark.parametrize(
    ("body", "a", "b"),
    [
        ("u = custom.Clip(x) y = Cast<to=6>(u)", np.int32([-(2**31)]), np.int32([2**31 - 1])),
        ("y = Cast<to=8>(x)", np.array(["1"], object), np.array(["1.0"], object)),
    ],
)
def test_a_cast_that_the_text_leaves_open_is_no_disagreement(judge_of, body, a, b):
    assert judge_of(graph(body), x=[1]).unexplained_difference([a], [b]) is None


@pytest.mark.parametrize("shape", [[2**32, 2**32], [0, 2**62], [1] * 70])
def test_a_shape_that_no_array_can_have_is_a_lack_of_memory(judge_of, shape):
    text = f"(float[1] x, int64[{len(shape)}] s) => (float[] y) {{ y = Expand(x, s) }}"
    with pytest.raises(MemoryError):
        _ = judge_of(text, x=[1], s=shape).invalid
