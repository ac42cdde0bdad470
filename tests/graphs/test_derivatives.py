import numpy as np
import pytest

from diffbench.graphs.judge import GradientJudge, Judge, TangentJudge
from diffbench.graphs.recipe import Recipe


@pytest.fixture
def gradient_of(judge_of):
    return lambda *text, **feeds: GradientJudge.like(judge_of(*text, **feeds))


def unary(body, length):
    return f"(float[{length}] x) => (float[?] y) {{ {body} }}"


def constant(name, value):
    return f"{name} = Constant<value_float = {value}>()"


@pytest.mark.parametrize(
    ("op", "slope"),
    [
        ("Tanh", lambda x: 1 / np.cosh(x) ** 2),
        ("Log", lambda x: 1 / x),
        ("Sqrt", lambda x: 0.5 / np.sqrt(x)),
        ("Sin", np.cos),
        ("Reciprocal", lambda x: -1 / x**2),
        ("Softsign", lambda x: 1 / (1 + x) ** 2),
        ("Floor", np.zeros_like),
    ],
)
def test_both_directions_match_a_closed_form(gradient_of, op, slope):
    x = np.array([0.03125, 0.75, 2.5])
    reverse = gradient_of(unary(f"y = {op}(x)", 3), x=x)
    for judge in (reverse, TangentJudge.like(reverse)):
        (seed,) = judge.seeds.values()
        value, allowance, decided = judge.expectation(0)
        assert decided.all()
        np.testing.assert_allclose(value, slope(x) * seed, rtol=2e-7)
        assert (allowance <= 1e-3 * np.abs(value)).all()


def test_a_product_and_a_broadcast_sum_over_the_right_axes(gradient_of):
    a, b, c = np.arange(6).reshape(2, 3) / 4, np.arange(12).reshape(3, 4) / 8 - 1, np.ones(4)
    text = """(float[2,3] a, float[3,4] b, float[4] c) => (float[2,4] y) {
        p = MatMul(a, b)
        y = Add(p, c) }"""
    judge = gradient_of(text, a=a, b=b, c=c)
    seed = judge.seeds["y"]
    right = [np.float32(g) for g in (seed @ b.T, a.T @ seed, seed.sum(0))]
    assert (judge.compare(right).verdict, judge.decided) == ("ok", 1)
    assert judge.compare([*right[:2], seed[0]])[:2] == ("wrong-result", "gradient of c")
    assert judge.compare([*right[:2], seed]).verdict == "wrong-shape"
    assert judge.compare([right[0] * np.float32(1.001), *right[1:]]).verdict == "wrong-result"


def test_a_gather_adds_up_repeated_elements(gradient_of):
    body = "i = Constant<value_ints = [2, 0, 2]>()\ny = Gather(x, i)"
    judge = gradient_of(unary(body, 3), x=[5, 6, 7])
    first, second, third = judge.seeds["y"]
    assert judge.expectation(0).value.tolist() == [second, 0, first + third]


def test_a_product_with_zeros_is_smooth(gradient_of):
    judge = gradient_of(unary("y = ReduceProd(x)", 3), x=[0, 2, 3])
    assert judge.decided == 1
    np.testing.assert_allclose(judge.expectation(0).value, [6, 0, 0] * judge.seeds["y"])


CLIP = f"{constant('a', -1.0)}\n{constant('b', 1.0)}\ny = Clip(x, a, b)"
GUARDED_ROOT = f"{constant('z', 0.0)}\nc = Greater(x, z)\nr = Sqrt(x)\ny = Where(c, r, x)"
RAMP = f"{constant('z', 0.0)}\nc = Greater(x, z)\ny = Where(c, x, z)"
# In float32 this is 0 or 6e-8, as the tool rounds.
ALMOST_ZERO = f"{constant('e', 0.36787945)}\nt = Exp(x)\nd = Sub(t, e)\ny = Relu(d)"


@pytest.mark.parametrize(
    ("body", "x", "decided"),
    [
        ("y = Relu(x)", [-1, 0, 1], [1, 0, 1]),
        ("y = Abs(x)", [-1, 0, 1e-3], [1, 0, 1]),
        ("y = Selu(x)", [-1, 0, 1], [1, 0, 1]),
        (CLIP, [-1, 0, 1, 2], [0, 1, 0, 1]),
        (ALMOST_ZERO, [-1, -1.01, -0.99], [0, 1, 1]),
        ("y = Floor(x)", [1, 1.5], [0, 1]),
        ("y = ReduceMax(x)", [3, 1, 3], [0, 1, 0]),
        # The tie is among zeros, whose slope is zero whichever is chosen.
        ("r = Relu(x)\ny = ReduceMax(r)", [-3, -1], [1, 1]),
        ("y = Sqrt(x)", [0, 1], [0, 1]),
        ("y = Acos(x)", [1, 0.5], [0, 1]),
        ("y = Reciprocal(x)", [1e-9, 1], [0, 1]),
        ("y = ReduceL2(x)", [0, 0], [0, 0]),
        ("y = ReduceL2(x)", [0, 1], [1, 1]),
        # A zero slope or cotangent meets an infinite or NaN slope.
        ("r = Relu(x)\ny = Sqrt(r)", [-1, 1], [0, 1]),
        (GUARDED_ROOT, [-1, 1], [0, 1]),
        (RAMP, [-1, 0, 1], [1, 0, 1]),
        (f"{constant('p', 3.0)}\ny = Pow(x, p)", [0, -2], [1, 1]),
        (f"{constant('p', 0.0)}\ny = Pow(x, p)", [0, -2], [0, 1]),
        ("b = Constant<value_floats = [-2.0, 0.0, 2.0]>()\ny = Pow(b, x)", [2, 2, 2], [0, 0, 1]),
        ("y = MeanVarianceNormalization<axes = [0]>(x)", [2], [0]),
        ("y = custom.Mystery(x)\nz = Neg(x)", [2], []),
    ],
)
def test_kinks_ties_and_poles_are_undecided(gradient_of, body, x, decided):
    judge = gradient_of(unary(body, len(x)), x=x)
    assert ([] if judge.is_vacuous else judge.expectation(0).decided.tolist()) == decided


def test_formulas_that_lose_digits_are_not_accused(gradient_of):
    x = np.linspace(3, 10, 50, dtype=np.float32)
    judge = gradient_of(unary("y = Tanh(x)", 50), x=x)
    assert judge.compare([judge.seeds["y"] * (1 - np.tanh(x) ** 2)]).verdict == "ok"
    x = np.float32([12, 0, 1])
    judge = gradient_of(unary("y = Softmax(x)", 3), x=x)
    y, seed = judge.values["y"], judge.seeds["y"]
    assert judge.compare([y * (seed - (y * seed).sum())]).verdict == "ok"


def test_a_zero_that_a_selection_reaches_by_cancelling_is_not_accused(gradient_of):
    judge = gradient_of(unary("y = ReduceMin(x)", 2), x=[1, 2])
    right = judge.expectation(0).value
    assert judge.compare([right + np.float32([0, 3e-8])]).verdict == "ok"
    assert judge.compare([right + np.float32([0, 1e-4])]).verdict == "wrong-result"


def test_seeds_survive_a_cut_and_a_setting_is_not_differentiated(gradient_of):
    text = "(float[2] x, float top) => (float[2] y) { y = Clip(x, , top) }"
    clipped = gradient_of(text, x=[1, 2], top=5)
    assert clipped.arguments["wrt"] == ["x"]
    other = gradient_of(unary("y = Neg(x)", 2), x=[3, 4])
    assert (clipped.seeds["y"] == other.seeds["y"]).all()


def test_generated_models_are_decided_and_their_directions_agree():
    strategy = Recipe(seed=5, max_nodes=5, max_length=3).start(differentiable=True)
    elements = decided = nonzero = compared = 0
    for index in range(40):
        reverse = GradientJudge.like(Judge(strategy.generate(index)))
        forward = TangentJudge.like(reverse)
        elements += reverse.elements
        decided += reverse.decided * reverse.elements
        # By model, since one large input of which little is read can outweigh all the others.
        nonzero += reverse.nonzero / (reverse.elements or 1)
        if reverse.elements and reverse.decided == forward.decided == 1:
            (a, slack_a), (b, slack_b) = paired(reverse, forward), paired(forward, reverse)
            assert abs(a - b) <= slack_a + slack_b
            compared += 1
    assert decided > 0.85 * elements and nonzero > 0.6 * 40 and compared > 20


@pytest.mark.parametrize("op", ["Div", "Max", "PRelu", "Where"])
def test_most_operators_that_can_broadcast_have_a_stretched_input_to_sum_over(op):
    strategy = Recipe(ops=op, max_nodes=1).start(differentiable=True)
    slots = []
    for case in map(strategy.generate, range(60)):
        judge, (node,) = GradientJudge.like(Judge(case)), case.graph.nodes
        sizes = {name: judge.values[name].size for name in judge.targets}
        size = judge.values[node.outputs[0]].size
        slots.append({i for i, x in enumerate(node.inputs) if sizes.get(x, size) < size})
    assert sum(map(bool, slots)) > len(slots) / 2
    assert set().union(*slots) >= {"PRelu": {1}, "Where": {1, 2}}.get(op, {0, 1})


def paired(judge, other):
    """The inner product of one direction's derivatives with the other's seeds, and its slack."""
    pairs = [
        (judge.expectation(i), np.float64(other.seeds[n])) for i, n in enumerate(judge.targets)
    ]
    return (
        sum((e.value * seed).sum() for e, seed in pairs),
        sum((e.allowance * np.abs(seed)).sum() for e, seed in pairs),
    )
