import numpy as np
import pytest

from diffbench.sdk.verdicts import Verdict

# `sine` has no cotangent and its operator no rule. `idle` reaches no output.
MIXED = """g (float[n, 2] x, int64 i, double[2] w, float[3] idle)
    => (float[n, 2] y, double total, float[n, 2] same, float[2] fixed, float[n, 2] sine)
    <float[2] c = {1, 2}> {
    narrow = Cast<to = 1>(w)
    y = Mul(x, narrow)
    total = ReduceSumSquare<keepdims = 0>(w)
    same = Identity(x)
    fixed = Identity(c)
    sine = Sinh(x)
}"""
X, W = np.array([[1, 2], [3, 4]], np.float32), np.array([5.0, 6])
REQUEST = {
    "inputs": {"x": X, "i": np.array(1), "w": W, "idle": np.ones(3, np.float32)},
    "cotangents": {"fixed": X[0], "y": X, "total": np.array(0.5), "same": -X},
    "wrt": ["w", "idle", "x"],
}
EXPECTED = [(X * X).sum(0) + W, np.zeros(3, np.float32), (X * W - X).astype(np.float32)]


def assert_expected(gradients):
    for actual, expected in zip(gradients, EXPECTED, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    "settings",
    [{}, {"mode": "screen"}, {"mode": "screen", "fuse": "on", "disable": "FoldConstant"}],
    ids=str,
)
def test_each_cotangent_reaches_each_input(served, settings):
    assert_expected(served("tvm").outputs(MIXED, REQUEST, function="gradient", **settings))


def test_the_reproducer_gives_the_same_gradients(served, parse):
    namespace = {}
    exec(served("tvm").describe(fuse="on").reproducer.source, namespace)
    assert_expected(namespace["gradient"](parse(MIXED), **REQUEST))


def request(x, cotangent):
    return {"inputs": {"x": x}, "cotangents": {"y": cotangent}, "wrt": ["x"]}


def test_batch_normalization_keeps_the_statistics_that_it_is_given(served):
    model = """g (float[2, 2] x) => (float[2, 2] y) <float[2] s = {3, 3}, float[2] v = {4, 4}> {
        y = BatchNormalization<epsilon = 0.0>(x, s, s, s, v)
    }"""
    (gradient,) = served("tvm").outputs(model, request(X, X), function="gradient", mode="screen")
    np.testing.assert_allclose(gradient, X * 3 / 2)


def test_an_empty_output_adds_nothing(served):
    model = "g (float[0, 2] x) => (float[0, 2] y) { y = Neg(x) }"
    (gradient,) = served("tvm").outputs(model, request(X[:0], X[:0]), function="gradient")
    assert gradient.shape == (0, 2)


@pytest.mark.parametrize(
    ("body", "verdict", "message"),
    [
        ("y = Sinh(x)", Verdict.UNSUPPORTED, "has not been registered for relax.sinh"),
        ("y = Clip(x, one)", Verdict.UNSUPPORTED, "Differentiation of call_tir"),
        (
            "y = MaxPool<kernel_shape = [1, 1], dilations = [2, 1]>(x)",
            Verdict.UNSUPPORTED,
            "max_pool2d_backward",
        ),
        ("y = Compress<axis = 3>(x, both)", Verdict.UNSUPPORTED, "(var_binding)"),
        (
            "y = If(yes)<then_branch = a () => (float[1, 1, 2, 2] p) { p = Neg(x) },"
            " else_branch = b () => (float[1, 1, 2, 2] q) { q = Abs(x) }>",
            Verdict.UNSUPPORTED,
            "only a single dataflow block",
        ),
        ("y = Trilu(x)", Verdict.ERROR, "partials number != inputs number"),
    ],
)
def test_what_has_no_rule_is_refused_and_a_broken_rule_is_not(served, body, verdict, message):
    model = f"""g (float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y)
        <float one = {{1}}, bool[2] both = {{1, 1}}, bool yes = {{1}}> {{ {body} }}"""
    x = X.reshape(1, 1, 2, 2)
    given, failure = served("tvm").failure(model, request(x, x), function="gradient", mode="screen")
    assert (given, failure.stage) == (verdict, "differentiate")
    assert message in failure.message
