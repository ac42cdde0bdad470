import hashlib
from math import prod

import onnx
import pytest

from diffbench.graphs.builder import MAX_ELEMENTS
from diffbench.graphs.inference import infer
from diffbench.graphs.serde import to_model
from diffbench.graphs.settings import GeneratorSettings, operator_set
from diffbench.graphs.strategies.dice import generate

GENDICE = GeneratorSettings(operator_set("gendice"))


def test_a_seed_gives_the_same_models_on_any_machine():
    digest = hashlib.sha256()
    for index in range(50):
        graph, feeds = generate(GENDICE, 7, index)
        digest.update(to_model(graph).SerializeToString(deterministic=True))
        for array in feeds.values():
            digest.update(array.tobytes())
    assert digest.hexdigest()[:16] == "ed05e21b4ff094d8"


def test_seed_and_index_both_matter():
    graphs = [generate(GENDICE, *pair).graph for pair in ((1, 23), (12, 3), (1, 24), (2, 23))]
    assert len({repr(graph.nodes) for graph in graphs}) == 4


@pytest.mark.parametrize("operators", ["gendice", "all"])
def test_models_are_valid_and_their_sinks_are_the_outputs(operators):
    settings = GeneratorSettings(operator_set(operators), min_nodes=5, max_nodes=20)
    seen = set()
    for index in range(300):
        graph, feeds = generate(settings, 0, index)
        onnx.checker.check_model(to_model(graph), full_check=True)
        read = {name for node in graph.nodes for name in node.inputs}
        computed = {name for node in graph.nodes for name in node.outputs}
        assert {port.name for port in graph.outputs} == computed - read
        assert [port.name for port in graph.inputs] == list(feeds)
        assert 5 <= len(graph.nodes) <= 20
        seen.update(node.op for node in graph.nodes)
    assert seen == {op for _, menu in settings.menus for op in menu}


def test_leaves_are_inputs_and_constants_and_operands_broadcast():
    case = generate(GeneratorSettings(["Add"], 40, 40, pick_rate=0.5), 0, 0)
    tensors = infer(case)
    assert len(case.feeds) > 1
    assert case.graph.constants
    assert any(len({tensors[n].shape for n in node.inputs}) == 2 for node in case.graph.nodes)


@pytest.mark.parametrize(("pick_rate", "leaves"), [(0, 20), (1, 1)])
def test_pick_rate_decides_reuse(pick_rate, leaves):
    case = generate(GeneratorSettings(["Relu"], 20, 20, pick_rate), 0, 0)
    assert len(case.leaves) == leaves


def test_limits_hold():
    settings = GeneratorSettings(["Sum"], pick_rate=0.3, max_rank=2, max_length=3, max_inputs=2)
    for index in range(20):
        case = generate(settings, 0, index)
        assert all(x.ndim <= 2 and max(x.shape) <= 3 for x in case.leaves.values())
        assert all(len(node.inputs) <= 2 for node in case.graph.nodes)


def test_tensors_stay_small_in_a_long_graph():
    case = generate(GeneratorSettings(["Concat", "Add", "MatMul"], 2000, 2000), 0, 0)
    assert max(prod(tensor.shape) for tensor in infer(case).values()) <= 5 * MAX_ELEMENTS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_nodes": 9, "max_nodes": 3}, r"min_nodes \(9\) is above max_nodes \(3\)"),
        ({"pick_rate": 2}, "pick_rate must be between 0 and 1, not 2"),
        ({"pick_rate": float("nan")}, "pick_rate must be between"),
        ({"max_length": 0}, "max_length must be at least 1, not 0"),
        ({"operators": ["relu"]}, "unknown operator 'relu': did you mean Relu?"),
        ({"operators": []}, "no operators given"),
        ({"opsets": [5]}, "opset 5 is not between"),
        ({"dtypes": ["float"]}, "dtypes must be among"),
    ],
)
def test_impossible_settings_get_one_line(options, message):
    with pytest.raises(ValueError, match=message):
        GeneratorSettings(**{"operators": ["Relu"], **options})


def test_operator_sets():
    assert len(operator_set("gendice")) == 46
    assert set(operator_set("gendice")) <= set(operator_set("all"))
    assert operator_set("Add, Relu,Add") == ("Add", "Relu")
