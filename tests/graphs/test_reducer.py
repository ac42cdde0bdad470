import re
from hashlib import blake2b
from random import Random

import numpy as np
import onnx
import pytest

from diffbench.graphs.dtypes import NATIVE
from diffbench.graphs.ir import Case
from diffbench.graphs.judge import Judge
from diffbench.graphs.reduction import reduce, reduce_nodes
from diffbench.graphs.serde import from_model, to_model
from diffbench.graphs.settings import GENDICE, GeneratorSettings, operator_set
from diffbench.graphs.strategies.dice import generate
from diffbench.graphs.traits import case_traits, notable


@pytest.fixture
def case_of(parse):
    def build(text, opset=18, **given):
        graph, rng = from_model(parse(text, opset)), np.random.default_rng(0)
        feeds = {}
        for name, dtype, shape in graph.inputs:
            lengths = [n if isinstance(n, int) else 3 for n in shape]
            feeds[name] = np.array(given.get(name, rng.uniform(0, 5, lengths))).astype(dtype)
        return Case(graph, feeds)

    return build


def text_of(case):
    """The graph in text syntax, without its outputs' declarations."""
    text = " ".join(onnx.printer.to_text(to_model(case.graph)).split()).split("main ")[1]
    return re.sub(r" => \(.*?\)|: (ints?|float|string) (?==)", "", text)


def has(*wanted):
    """Fails if one node has all of these traits."""
    return lambda judge: any(traits >= set(wanted) for traits in case_traits(judge.case))


def feeding(producer, reader):
    def fails(judge):
        nodes = judge.case.graph.nodes
        results = {node.outputs[0] for node in nodes if producer in (node.op, None)}
        return any(node.op == reader and results & set(node.inputs) for node in nodes)

    return fails


def row(name, text, fails, minimum, *, opset=18, ends_at=28, **feeds):
    return pytest.param(text, opset, feeds, fails, minimum, ends_at, id=name)


CHAIN = """(float[2,3] x) => (float[2,3] y) {
    a = Exp(x)  b = Relu(a)  c = Abs(b)  d = Sigmoid(c)  y = Sin(d) }"""
CONV = """(float[2,4,5,5] x, float[6,2,3,2] w, float[6] b) => (float[2,6,2,4] y) {
    y = Conv<group=2, strides=[2,1], pads=[1,0,0,1], dilations=[1,2], kernel_shape=[3,2]>(x, w, b)
    }"""
MEAN = "(double[2,3,4] x) => (double[2,3] y) { y = ReduceMean<axes=[-1], keepdims=0>(x) }"
ROWS = [
    row("one node of a chain", CHAIN, has("Abs"), "(float[1] b) { c = Abs (b) }"),
    row(
        "two neighbours",
        CHAIN,
        feeding("Relu", "Abs"),
        "(float[1] a) { b = Relu (a) c = Abs (b) }",
    ),
    row(
        "a node between two is bypassed",
        CHAIN,
        lambda judge: (
            "y" in judge.case.graph.downstream(["a"]) and has("Exp")(judge) and has("Sin")(judge)
        ),
        "(float[1] x) { a = Exp (x) y = Sin (a) }",
    ),
    row(
        "any producer becomes Identity",
        CHAIN,
        feeding(None, "Sigmoid"),
        "(float[1] x) { c = Identity (x) d = Sigmoid (c) }",
    ),
    row(
        "attributes, bias and axes go",
        CONV,
        has("Conv"),
        "(float[1,1,1] x, float[1,1,1] w) { y = Conv (x, w) }",
    ),
    row(
        "an attribute stays, with the channels that it needs",
        CONV,
        lambda judge: judge.case.graph.nodes[0].attrs.get("group") == 2,
        "(float[1,2,1] x, float[2,1,1] w) { y = Conv <group= 2> (x, w) }",
    ),
    row(
        "dtype, opset and axes go",
        MEAN,
        has("ReduceMean"),
        "(float[1] x) { y = ReduceMean (x) }",
        opset=11,
    ),
    row(
        "the newest opset that fails",
        MEAN,
        has("ReduceMean", "before opset 18", "T=float64"),
        "(double[1] x) { y = ReduceMean (x) }",
        opset=11,
        ends_at=17,
    ),
    row(
        "axes become an input",
        MEAN,
        lambda judge: 1 < judge.values["y"].size < judge.values["x"].size,
        "(float[2,2] x) <int64[1] axes = {0}> { y = ReduceMean (x, axes) }",
        opset=11,
    ),
    row(
        "integers become int64",
        "(uint8[4] x, uint8[4] z) => (uint8[4] y) { y = Add(x, z) }",
        lambda judge: judge.values["y"].dtype.kind in "iu",
        "(int64[1] x, int64[1] z) { y = Add (x, z) }",
    ),
    row(
        "variadic and repeated operands",
        "(float[2,3] x) => (float[2,12] y) { y = Concat<axis=-1>(x, x, x, x) }",
        lambda judge: len(judge.case.graph.nodes[0].inputs) > 1,
        "(float[1] x, float[1] x_1) { y = Concat <axis= 0> (x, x_1) }",
    ),
    row(
        "an optional output",
        """(float[1,2,4] x) => (float[1,2,3] y, int64[1,2,3] i) {
            y, i = MaxPool<kernel_shape=[2]>(x) }""",
        has("MaxPool"),
        "(float[1,1,1] x) { y = MaxPool <kernel_shape= [1]> (x) }",
    ),
    row(
        "one symbolic length of two",
        "(float[N,M] x) => (float[N,M] y) { y = Neg(x) }",
        has("symbolic"),
        "(float[M] x) { y = Neg (x) }",
    ),
    row(
        "data is fed and parameters are constant",
        "(int64[2] s) => (float[2,3] y) <float[6] c = {1,2,3,4,5,6}> { y = Reshape(c, s) }",
        has("Reshape"),
        "(float[1] c) <int64[1] s = {1}> { y = Reshape (c, s) }",
        s=[2, 3],
    ),
    row(
        "empty axes, scalars and broadcasting",
        "(float x, float[0,3] z) => (float[0,3] y) { y = Mul(x, z) }",
        has("Mul"),
        "(float[1] x, float[1] z) { y = Mul (x, z) }",
    ),
    row(
        "the first mode that fails",
        """(float[1,1,4] x) => (float[1,1,4] y) {
            y = MaxPool<kernel_shape=[2], auto_pad="SAME_LOWER">(x) }""",
        lambda judge: "SAME" in judge.case.graph.nodes[0].attrs.get("auto_pad", ""),
        '(float[1,1,1] x) { y = MaxPool <kernel_shape= [1], auto_pad= "SAME_UPPER"> (x) }',
    ),
]


@pytest.mark.parametrize(("text", "opset", "feeds", "fails", "minimum", "ends_at"), ROWS)
def test_exact_minimum(case_of, text, opset, feeds, fails, minimum, ends_at):
    case = case_of(text, opset, **feeds)
    assert fails(Judge(case))
    result = reduce(case, fails)
    assert (text_of(result.case), result.case.graph.opset) == (minimum, ends_at)
    assert result.ended == "minimal"


@pytest.mark.parametrize(
    ("needed", "minimum"),
    [(np.isneginf, [-np.inf]), (lambda x: x < 0, [-2]), (lambda x: x > 0, [2])],
    ids=["one special value", "a sign", "nothing special"],
)
def test_values_become_plain(case_of, needed, minimum):
    x = [[0.37, np.nan, 1e30], [-1.91, -np.inf, np.inf]]
    case = case_of("(float[2,3] x) => (float[2,3] y) { y = Relu(x) }", x=x)
    result = reduce(case, lambda judge: needed(judge.case.feeds["x"]).any())
    assert result.case.feeds["x"].tolist() == minimum


@pytest.mark.parametrize("op", ["Conv", "Gemm", "Pad", "Resize", "Slice", "Split", "Transpose"])
def test_different_models_with_one_bug_end_with_the_same_traits(op):
    settings = GeneratorSettings([op], max_nodes=3, dtypes=[dtype.name for dtype in NATIVE])
    minima = [reduce(generate(settings, 0, index), has(op)).case for index in range(6)]
    assert len({tuple(map(notable, case_traits(case))) for case in minima}) == 1


def test_a_right_suspect_costs_one_trial_and_bisection_few():
    case = generate(GeneratorSettings(GENDICE, min_nodes=30), 0, 0)
    culprit = case.graph.nodes[17]

    def fails(judge):
        return any(node.outputs == culprit.outputs for node in judge.case.graph.nodes)

    for suspects, most_trials in [(culprit.outputs, 1), ((), 6), (["no such tensor"], 6)]:
        result = reduce_nodes(case, fails, suspects=suspects)
        assert result.case.graph.nodes == (culprit,)
        assert result.trials <= most_trials


def test_a_fusion_that_exposing_would_hide_survives(case_of):
    def fails(judge):
        outputs = [port.name for port in judge.case.graph.outputs]
        return feeding("Relu", "Abs")(judge) and "b" not in outputs

    result = reduce_nodes(case_of(CHAIN), fails, suspects=["y"])
    assert [node.op for node in result.case.graph.nodes] == ["Relu", "Abs"]


def test_the_search_says_why_it_ended(case_of):
    case = case_of(CHAIN)
    assert reduce(case, has("Abs"), budget=2)[1:] == (2, "budget")
    assert reduce(case, has("Abs"), stop=lambda: True) == (case, 0, "stopped")


def test_an_unknown_operator_keeps_its_inputs_and_opset(case_of):
    text = """(double[2,3] x) => (double[2,3] y, double[2,3] b) {
        a = Exp(x)  b = custom.Odd<level=3>(a)  y = Sin(b) }"""
    result = reduce(case_of(text), has("Odd"))
    assert text_of(result.case) == "(double[2,3] a) { b = custom.Odd <level= 3> (a) }"
    assert result.case.graph.opset == 18


def test_a_subgraph_keeps_what_it_reads(case_of):
    text = """(float[2] x, bool p) => (float[2] y) { a = Neg(x)  b = Abs(a)
        i = If(p) <then_branch = t () => (float[2] u) { u = Relu(a) },
                   else_branch = e () => (float[2] v) { v = Identity(b) }>
        y = Sin(i) }"""
    result = reduce(case_of(text), has("If"))
    assert [node.op for node in result.case.graph.nodes] == ["If"]
    assert set(result.case.feeds) == {"p", "a", "b"}


@pytest.mark.parametrize("seed", range(30))
def test_any_predicate_gets_valid_new_models_and_its_last_failure_back(seed):
    dtypes = [dtype.name for dtype in NATIVE]
    case = generate(GeneratorSettings(operator_set("all"), max_nodes=8, dtypes=dtypes), 1, seed)
    rng = Random(seed)
    share = rng.choice([0.1, 0.5, 0.9])
    offered, failing = set(), [case]

    def fails(judge):
        model = to_model(judge.case.graph)
        onnx.checker.check_model(model, full_check=True)
        assert not judge.invalid
        assert not judge.unknown_operators
        feeds = b"".join(x.tobytes() for x in judge.case.feeds.values())
        digest = blake2b(model.SerializeToString() + feeds).digest()
        assert digest not in offered
        offered.add(digest)
        if rng.random() < share:
            failing.append(judge.case)
        return failing[-1] is judge.case

    result = reduce(case, fails, budget=60)
    assert result.case is failing[-1]
    assert result.trials == len(offered) <= 60
    assert len(result.case.graph.nodes) <= len(case.graph.nodes)


@pytest.mark.parametrize("position", [10, 149, 290])
def test_finding_two_nodes_in_a_large_model_costs_a_few_times_its_size(case_of, position):
    ops = ["Neg"] * 300
    ops[position : position + 2] = "Relu", "Abs"
    body = " ".join(f"x{i + 1} = {op}(x{i})" for i, op in enumerate(ops))
    sizes = []

    def fails(judge):
        sizes.append(len(judge.case.graph.nodes))
        return feeding("Relu", "Abs")(judge)

    result = reduce_nodes(case_of(f"(float[2] x0) => (float[2] x300) {{ {body} }}"), fails)
    assert [node.op for node in result.case.graph.nodes] == ["Relu", "Abs"]
    assert sum(sizes) < 3 * len(ops)
