"""What holds of the generator for every seed, and of the reducer for every predicate."""

from hashlib import blake2b

import onnx
from hypothesis import given, settings
from hypothesis import strategies as st

from diffbench.graphs.judge import Judge
from diffbench.graphs.recipe import Recipe
from diffbench.graphs.reduction import reduce
from diffbench.graphs.schema import schema_of
from diffbench.graphs.serde import from_model, to_model
from diffbench.graphs.settings import DEFAULT_OPSETS, operator_set
from diffbench.graphs.traits import case_traits

SEEDS = st.integers(0, 2**64)
# The others are newer than every default opset, and alone they are refused.
USUAL = [name for name in operator_set("all") if schema_of(name, DEFAULT_OPSETS[-1])]
OPERATORS = st.lists(st.sampled_from(USUAL), min_size=1, max_size=6).map(",".join)
RECIPES = st.builds(
    Recipe,
    strategy=st.sampled_from(["guided", "dice"]),
    ops=st.sampled_from(["all", "gendice"]) | OPERATORS,
    seed=SEEDS,
    max_nodes=st.integers(1, 8),
    pick_rate=st.floats(0, 1),
    max_rank=st.integers(1, 5),
    max_length=st.integers(1, 5),
    max_inputs=st.integers(1, 4),
)


def content(case):
    feeds = [(name, x.dtype.name, x.shape, x.tobytes()) for name, x in case.feeds.items()]
    return to_model(case.graph).SerializeToString(deterministic=True), feeds


def assert_valid(case):
    onnx.checker.check_model(to_model(case.graph), full_check=True)
    judge = Judge(case)
    assert (judge.invalid, judge.unknown_operators) == (None, [])


@given(RECIPES, st.integers(0, 10**6))
def test_every_seed_gives_a_valid_model_and_the_same_again(recipe, index):
    case = recipe.start().generate(index)
    assert_valid(case)
    assert 1 <= len(case.graph.nodes) <= recipe.max_nodes
    assert content(recipe.start().generate(index)) == content(case)
    saved = onnx.ModelProto.FromString(content(case)[0])
    assert content(case._replace(graph=from_model(saved))) == content(case)


@st.composite
def predicates(draw, case):
    """One that holds of `case`: it needs some traits of one node, and then is as good as random."""
    traits = sorted(draw(st.sampled_from(case_traits(case))))
    needed = draw(st.sets(st.sampled_from(traits), max_size=2))
    salt, odds = draw(st.binary(max_size=4)), draw(st.integers(1, 4))

    def lot(case):
        return blake2b(salt + repr(content(case)).encode()).digest()[0] % odds

    winning = lot(case)
    return lambda other: lot(other) == winning and any(needed <= t for t in case_traits(other))


@settings(max_examples=25)
@given(RECIPES, st.data())
def test_a_reduced_model_is_valid_no_larger_and_still_fails(recipe, data):
    case = recipe.start().generate(0)
    fails = data.draw(predicates(case))
    reduced = reduce(case, lambda judge: fails(judge.case), budget=30).case
    assert_valid(reduced)
    assert fails(reduced)
    assert len(reduced.graph.nodes) <= len(case.graph.nodes)
