import itertools
from collections import Counter

import onnx
import pytest

from diffbench.graphs.judge import Judge
from diffbench.graphs.recipe import Recipe
from diffbench.graphs.serde import to_model
from diffbench.graphs.settings import GENDICE
from diffbench.graphs.strategies.persistence import NotYet, persist

BASELINES = ["random", "incremental"]


def start(strategy, ops="gendice", **settings):
    return Recipe(strategy=strategy, ops=ops, **settings).start()


def cases(strategy, count):
    return [persist(strategy.generate, index, lambda: False) for index in range(count)]


def nodes(strategy, count):
    return [node for case in cases(strategy, count) for node in case.graph.nodes]


@pytest.mark.parametrize("name", BASELINES)
def test_models_are_valid_and_keep_nothing_of_failed_draws(name):
    for case in cases(start(name, min_nodes=2, max_nodes=9, pick_rate=0.7), 100):
        onnx.checker.check_model(to_model(case.graph), full_check=True)
        assert 2 <= len(case.graph.nodes) <= 9
        assert set(case.leaves) <= {name for node in case.graph.nodes for name in node.inputs}


def test_values_that_decide_validity_are_checked():
    strategy = start("incremental", "Gather,GatherND,Div,Mod,Cast,Shape,Reshape", max_nodes=10)
    assert not any(Judge(case).invalid for case in cases(strategy, 100))


def test_blind_draws_reach_every_operator_but_the_demanding_ones_less():
    counts = Counter(node.op for node in nodes(start("incremental"), 1000))
    assert set(counts) == set(GENDICE)
    assert counts["Conv"] < counts["Add"] / 5


def test_attributes_have_the_ranges_that_dice_has():
    def drawn(name):
        return {node.attrs.get("alpha") for node in nodes(start(name, "LeakyRelu"), 200)}

    assert drawn("incremental") == drawn("random") == drawn("dice")


def test_a_whole_graph_is_discarded_so_small_ones_survive():
    assert len(nodes(start("random"), 40)) / 40 < 8 < len(nodes(start("incremental"), 40)) / 40


@pytest.mark.parametrize(("name", "ops"), [("random", "gendice"), ("incremental", "SpaceToDepth")])
def test_a_hopeless_search_hands_back_control(name, ops):
    strategy = start(name, ops, min_nodes=100, max_nodes=100, max_rank=3)
    with pytest.raises(NotYet):
        strategy.generate(0)
    turns = itertools.count()
    assert persist(strategy.generate, 0, lambda: next(turns) == 2) is None
    assert persist(strategy.generate, 0, lambda: False, patience=0.01) is None


def test_a_model_depends_only_on_the_seed_and_the_index(monkeypatch):
    expected = cases(start("random", min_nodes=10, max_nodes=10), 3)[2].graph.nodes
    monkeypatch.setattr("diffbench.graphs.strategies.baselines._STRETCH", 1)
    strategy = start("random", min_nodes=10, max_nodes=10)
    with pytest.raises(NotYet):
        strategy.generate(1)
    assert persist(strategy.generate, 2, lambda: False).graph.nodes == expected
