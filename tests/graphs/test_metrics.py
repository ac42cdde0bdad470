"""Every expected value is worked out by hand beside its graph."""

import pickle
import re
import sys

import numpy as np
import onnx
import pytest

from diffbench.graphs.ir import Node
from diffbench.graphs.metrics.corpus import GRAPH_LEVEL, Corpus
from diffbench.graphs.metrics.outline import Outline, case_outline, model_outline
from diffbench.graphs.metrics.sampling import outlined
from diffbench.graphs.metrics.scope import input_coverage, measured_operators
from diffbench.graphs.metrics.tables import Figure, Table, markdown
from diffbench.graphs.recipe import Recipe
from diffbench.graphs.serde import to_model
from diffbench.graphs.settings import GENDICE

NO_GLUE = re.compile("")

DIAMOND = """g (float[2,3] x, float[3] unused) => (float[2,3] y, float[1,6] z)
<float[3] c = {1,2,3}> {
    a = Relu(x)
    b = Add(a, c)
    y = Sum(a, b, b)
    z = Flatten<axis = 0>(a)
}"""
CHAIN = """g (float[4] x) => (float[4] y) {
    a = Relu(x)
    y = Relu(a)
}"""


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18, "x": 1]> {text}')


def corpus_of(*texts, glue=NO_GLUE, constant_nodes=False):
    corpus = Corpus()
    for text in texts:
        corpus.add(model_outline(parse(text), glue, constant_nodes))
    return corpus


def graph_level(corpus):
    metrics = corpus.metrics((), 5)
    return tuple(metrics[name] for name in GRAPH_LEVEL)


def test_graph_level_metrics():
    # Pairs: Relu-Add, Relu-Sum, Add-Sum, Relu-Flatten. Shapes that are read: [2,3] and [3].
    # Paths: x-a-y (2), x-a-b-y twice (3, 3), c-b-y twice (2, 2), x-a-z (2), unused (0).
    assert graph_level(corpus_of(DIAMOND)) == (4, 4, 4, 2, 7, 3, 14 / 7)
    assert graph_level(corpus_of(CHAIN)) == (2, 1, 1, 1, 1, 2, 2)
    assert graph_level(corpus_of(DIAMOND, CHAIN)) == (3, 2.5, 2.5, 1.5, 4, 2.5, 2)


def test_operation_level_metrics():
    operators = ["Relu", "Add", "Sum", "Flatten", "Gemm"]
    corpus = corpus_of(DIAMOND, CHAIN)
    rows = {op: tuple(row.values()) for op, row in corpus.by_operator(operators, 5).items()}
    assert rows == {
        "Relu": (1, 1, 2, 4 / 5, 2),  # fan-outs 3 and 1; shapes [2,3] and [4]
        "Add": (1, 1, 1, 1 / 5, 2),  # fan-out 2; shapes [2,3] and [3]
        "Sum": (1, 1 / 5, 1, 0, 1),
        "Flatten": (1, 1, 1, 0, 2),  # one attribute set and one shape
        "Gemm": (0, 0, 0, 0, 0),
    }
    means = list(corpus.metrics(operators, 5).values())[:5]
    assert means == pytest.approx([4 / 5, 3.2 / 5, 5 / 5, 1 / 5, 7 / 5])


def test_a_successor_outside_the_set_covers_nothing():
    assert corpus_of(DIAMOND).metrics(["Relu", "Add"], 5)["SEC"] == (1 / 2 + 0) / 2


@pytest.mark.parametrize(
    ("op", "seen", "max_inputs", "share"),
    [
        ("Gemm", {3}, 5, 1 / 2),
        ("Concat", {1, 2, 6}, 5, 2 / 5),
        ("Max", {1, 2}, 2, 1),
        ("Conv", {2, 3}, 5, 1),
        ("ReduceL1", {2}, 5, 1),
        ("Clip", {1, 3}, 5, 2 / 3),
        ("x.Custom", {4}, 5, 1),
    ],
)
def test_input_coverage(op, seen, max_inputs, share):
    assert input_coverage(op, seen, max_inputs) == share


def test_all_leaves_out_operators_that_no_drawn_opset_has():
    settings = Recipe(strategy="dice").start().settings
    assert set(measured_operators("all")) == {op for _, menu in settings.menus for op in menu}


def test_attribute_sets_are_compared_by_value():
    nodes = [
        Node("Op", (), (f"t{n}",), attrs)
        for n, attrs in enumerate(
            [
                *({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 2, "b": 1}, {}),
                *({"a": float("nan")}, {"a": float("nan")}),
                *({"a": np.zeros(2)}, {"a": np.zeros(2)}, {"a": np.zeros((1, 2))}),
            ]
        )
    ]
    corpus = Corpus()
    corpus.add(Outline((), nodes, {}))
    assert corpus.metrics(["Op"], 5)["SPC"] == 5


@pytest.mark.parametrize(("size", "paths"), [(200, 2.0**200), (1100, sys.float_info.max)])
def test_paths_are_counted_and_not_listed(size, paths):
    nodes = [Node("Add", (f"t{n}", f"t{n}"), (f"t{n + 1}",)) for n in range(size)]
    corpus = Corpus()
    corpus.add(Outline(["t0"], nodes, {}))
    assert graph_level(corpus)[4:] == (paths, size, size)


def test_glue_does_not_count():
    glued = """g (float[4] x) => (float[1,4] out) {
        a = Relu(x)
        y = Relu(a)
        [join_1] f = Flatten<axis = 0>(y)
        [join_2] out = Concat<axis = 1>(f)
    }"""
    corpus = corpus_of(glued, glue=re.compile(r"join_\d"))
    assert corpus.metrics(GENDICE, 5) == corpus_of(CHAIN).metrics(GENDICE, 5)


def test_a_constant_node_is_a_leaf_unless_it_is_in_the_set():
    text = "g (float[1] x) => (float[1] y) { c = Constant<value = float[1] {1}>() y = Add(x, c) }"
    assert graph_level(corpus_of(text)) == (1, 1, 0, 1, 2, 1, 1)
    assert graph_level(corpus_of(text, constant_nodes=True)) == (2, 2, 1, 1, 2, 2, 1.5)


def test_a_subgraph_reads_outer_tensors():
    text = """g (bool c, float[1] x) => (float[1] y) {
        a = Relu(x)
        y = If(c) <then_branch = t () => (float[1] p) { p = Neg(a) },
                   else_branch = e () => (float[1] q) { q = Abs(a) }>
    }"""
    assert graph_level(corpus_of(text)) == (2, 2, 1, 2, 2, 2, 1.5)


def test_unknown_operators_and_shapes():
    text = """g (float[N] x) => (float[N] y) {
        a = x.Custom(x)
        y = Relu(a)
        p = NonZero(x)
        q = NonZero(x)
        r = Add(p, q)
    }"""
    corpus = corpus_of(text)
    assert corpus.distribution == {"x.Custom": 1, "Relu": 1, "NonZero": 2, "Add": 1}
    assert corpus.metrics((), 5)["NSP"] == 2  # [N] and [1,?], and nothing for a


@pytest.mark.parametrize(
    ("body", "message"),
    [("y = Relu(a) a = Relu(y)", "Relu reads 'a'"), ("y = Relu(x) y = Neg(x)", "Neg writes 'y'")],
)
def test_what_is_not_a_graph_is_refused(body, message):
    with pytest.raises(ValueError, match=message):
        corpus_of(f"g (float[1] x) => (float[1] y) {{ {body} }}")


@pytest.mark.parametrize("name", [b"Flatten", b"axis"])
def test_a_name_that_is_not_text_is_refused(name):
    damaged = parse(DIAMOND).SerializeToString().replace(name, b"\xff" * len(name))
    with pytest.raises(ValueError, match="not UTF-8"):
        model_outline(onnx.ModelProto.FromString(damaged), NO_GLUE, False)


def test_builders_cases_files_and_merged_parts_all_agree():
    strategy = Recipe(strategy="dice", ops="gendice").start()
    built, inferred, read, merged = (Corpus() for _ in range(4))
    parts = [Corpus() for _ in range(3)]
    for index in range(150):
        case, outline = outlined(strategy, index)
        built.add(outline)
        parts[index % 3].add(outline)
        inferred.add(case_outline(case))
        read.add(model_outline(to_model(case.graph), NO_GLUE, False))
    for part in reversed(parts):
        merged.merge(pickle.loads(pickle.dumps(part)))
    for other in (inferred, read, merged):
        assert other.metrics(GENDICE, 5) == built.metrics(GENDICE, 5)
        assert other.distribution == built.distribution


@pytest.mark.parametrize(
    ("strategy", "models", "least"),
    [
        # 95% of the published figures, and for guided 150%.
        ("dice", 1000, {"NOP": 12.63, "NSP": 5.14, "NTP": 24.49, "MLP": 4.06, "ALP": 2.57}),
        ("guided", 100, {"MLP": 6.41, "ALP": 4.06}),
    ],
)
def test_graphs_are_as_rich_as_the_papers(strategy, models, least):
    generator, corpus = Recipe(strategy=strategy, ops="gendice").start(), Corpus()
    for index in range(models):
        corpus.add(outlined(generator, index)[1])
    metrics = corpus.metrics(GENDICE, 5)
    assert {name: metrics[name] for name in least if metrics[name] < least[name]} == {}


def test_markdown_keeps_names_as_text():
    rows = [["a|b\n<i>[x](y)", Figure(0.5, share=True)], ["big", Figure(2e30)]]
    assert markdown(Table("t", "*T*", ["name", "value"], rows)).splitlines() == [
        r"## \*T\*",
        "",
        "| name | value |",
        "| --- | ---: |",
        "| a\\|b\ufffd\\<i\\>\\[x\\](y) | 50.00% |",
        "| big | 2.00e+30 |",
    ]
