import hashlib
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import pytest

from diffbench.graphs.judge import Judge
from diffbench.graphs.serde import to_model
from diffbench.graphs.settings import GENDICE, operator_set
from diffbench.graphs.strategies import STRATEGIES, Guided
from diffbench.graphs.traits import case_traits

ALL = operator_set("all")


def models(count, operators=ALL, focus=(), avoided=lambda traits: False, **overrides):
    settings = Guided.default_settings(operators, **overrides)
    guided = Guided(settings, 0, focus=focus, avoided=avoided)
    return [guided.generate(index) for index in range(count)]


def ops(cases):
    return Counter(node.op for case in cases for node in case.graph.nodes)


def digest(cases):
    result = hashlib.sha256()
    for graph, feeds in cases:
        result.update(to_model(graph).SerializeToString(deterministic=True))
        result.update(b"".join(array.tobytes() for array in feeds.values()))
    return result.hexdigest()


@pytest.fixture(scope="module")
def corpus():
    return models(400)


def test_models_are_valid_and_decided(corpus):
    decided = elements = 0
    for case in corpus:
        onnx.checker.check_model(to_model(case.graph), full_check=True)
        judge = Judge(case)
        decided += judge.decided * judge.elements
        elements += judge.elements
        assert judge.invalid is None
        for index, port in enumerate(case.graph.outputs):
            actual = judge.expectation(index).value
            assert port.dtype == actual.dtype
            assert all(n in (None, m) for n, m in zip(port.shape, actual.shape, strict=True))
    assert decided / elements > 0.97


def test_every_node_reaches_an_output_and_every_leaf_is_read(corpus):
    for case in corpus:
        needed = {port.name for port in case.graph.outputs}
        for node in reversed(case.graph.nodes):
            assert needed.intersection(node.outputs)
            needed.update(node.inputs)
        assert needed >= case.leaves.keys()


def test_the_corpus_is_wide(corpus):
    leaves = [x for case in corpus for x in case.leaves.values()]
    dtypes = Counter(x.dtype.name for case in corpus for x in case.feeds.values())
    assert len(dtypes) == 12
    assert dtypes.most_common(1)[0][0] == "float32"
    assert {case.graph.opset for case in corpus} == set(range(11, 29))
    assert {n for x in leaves for n in x.shape} >= {0, 1, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65}
    traits = set().union(*(traits for case in corpus for traits in case_traits(case)))
    assert traits >= {"scalar", "empty", "symbolic", "repeated operand", "huge integer"}
    assert traits >= {"NaN", "infinity", "axes variable", "shape variable"}


def test_few_models_are_symbolic_and_their_outputs_say_so(corpus):
    symbolic = 0
    for graph, _ in corpus:
        names = [port.name for port in graph.inputs if str in map(type, port.shape)]
        symbolic += bool(names)
        loose = graph.downstream(names)
        assert all(set(port.shape) <= {None} for port in graph.outputs if port.name in loose)
    assert 0 < symbolic < len(corpus) / 10


def test_another_process_makes_the_same_models():
    code = f"import runpy; m = runpy.run_path({__file__!r}); print(m['digest'](m['models'](60)))"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.strip() == digest(models(60))


@pytest.mark.parametrize("operators", [ALL, ["Sign"], ["Shape"], ["IsNaN"], ["Exp"]])
def test_the_number_of_nodes_holds(operators):
    sizes = {len(case.graph.nodes) for case in models(40, operators, min_nodes=6, max_nodes=8)}
    assert sizes == {6, 7, 8}


def test_only_the_given_operators_and_dtypes_occur():
    operators = ["Add", "Mul", "Div", "Sigmoid", "MatMul", "Neg"]
    cases = models(60, operators, dtypes=["float64"], max_length=4)
    assert set(ops(cases)) == set(operators)
    assert {x.dtype.name for case in cases for x in case.leaves.values()} == {"float64"}


def test_values_stay_within_domains():
    cases = models(60, ["Sqrt", "Log", "Neg", "Acos", "Exp"], dtypes=["float32"])
    results = [
        Judge(case).values[port.name]
        for case in cases
        if all(np.isfinite(x).all() for x in case.leaves.values())
        for port in case.graph.outputs
    ]
    assert np.mean([np.isfinite(y).all() for y in results]) > 0.98


def test_a_result_behind_shape_is_still_an_output():
    checked = 0
    for graph, _ in models(40, ["Shape", "Sin"], dtypes=["float32"]):
        read = {node.inputs[0] for node in graph.nodes if node.op == "Sin"}
        measured = {node.inputs[0] for node in graph.nodes if node.op == "Shape"}
        sines = {node.outputs[0] for node in graph.nodes if node.op == "Sin"}
        checked += len(sines & measured - read)
        assert sines - read <= {port.name for port in graph.outputs}
    assert checked


@pytest.mark.parametrize("op", ["Conv", "Gelu", "Where"])
def test_focus(op):
    cases = models(60, GENDICE, focus=[op])
    assert all(ops([case])[op] for case in cases)
    assert all(len(case.graph.nodes) <= 30 for case in cases)
    counts = ops(cases)
    assert 0.25 < counts[op] / counts.total() < 0.42
    producers = set()
    for graph, _ in cases:
        made_by = {name: node.op for node in graph.nodes for name in node.outputs}
        producers.update(made_by.get(x) for n in graph.nodes if n.op == op for x in n.inputs)
    assert len(producers) > 15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"focus": ["gelu"]}, "did you mean Gelu"),
        ({"focus": ["Gelu"], "opsets": [13]}, r"Gelu does not exist in opsets \[13\]"),
    ],
)
def test_an_impossible_focus_gets_one_line(options, message):
    with pytest.raises(ValueError, match=message):
        models(1, **options)


def test_avoided_traits_do_not_occur():
    banned = {"Mul", "T=float16", "symbolic", "infinity", "empty", "auto_pad=SAME_LOWER"}
    for case in models(150, avoided=banned.intersection, min_nodes=3):
        assert all(banned.isdisjoint(traits) for traits in case_traits(case))


def test_avoided_operators_stop_being_drawn():
    answers = []

    def avoided(traits):
        answers.append(traits.isdisjoint(GENDICE[:8]))
        return answers[-1]

    cases = models(200, GENDICE, avoided=avoided)
    assert set(ops(cases)) == set(GENDICE[:8])
    assert np.mean(answers[-1000:]) < 0.3


@pytest.mark.parametrize("focus", [(), ("Conv",)])
def test_a_model_comes_back_when_everything_is_avoided(focus):
    for case in models(10, GENDICE, focus, avoided=lambda traits: True, min_nodes=5):
        onnx.checker.check_model(to_model(case.graph), full_check=True)
        assert len(case.graph.nodes) == 1


def test_an_avoided_pattern_becomes_rare():
    def planted(guided):
        graphs = [guided.generate(index).graph for index in range(150)]
        # Drawn nodes seldom multiply a tensor by its own sigmoid.
        return sum(
            node.op == "Mul" and {*node.inputs} == {*gate.inputs, *gate.outputs}
            for graph in graphs
            for gate, node in zip(graph.nodes, graph.nodes[1:], strict=False)
            if gate.op == "Sigmoid"
        )

    settings = Guided.default_settings(["Sigmoid", "Mul", "Sin", "Sub"], dtypes=["float32"])
    usual, steered = Guided(settings, 0), Guided(settings, 0)
    steered.avoid_pattern(frozenset({"Sigmoid", "Mul"}))
    assert planted(steered) < planted(usual) / 3


@pytest.mark.parametrize("name", STRATEGIES)
def test_strategies_share_one_calling_convention(name):
    strategy = STRATEGIES[name]
    settings = strategy.default_settings(["Relu"], min_nodes=3, max_nodes=3)
    source = strategy(settings, 1, focus=(), avoided=lambda traits: False)
    source.avoid_pattern(frozenset({"Relu", "Clip"}))
    assert ops([source.generate(0)]) == {"Relu": 3}


def test_dice_cannot_focus():
    dice = STRATEGIES["dice"]
    with pytest.raises(ValueError, match="only the guided strategy"):
        dice(dice.default_settings(["Relu"]), 0, focus=["Relu"])
