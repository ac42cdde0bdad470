"""Each kind of bug that GenDice reported is within the generators' reach, and gets caught."""

from functools import cache

import pytest

from diffbench.graphs.recipe import Recipe
from diffbench.graphs.serde import to_model
from diffbench.intermediary.launcher import local_bench
from diffbench.sdk.verdicts import Verdict
from planted.gendice import KINDS


@pytest.fixture(scope="module")
def faulty_bench():
    with local_bench(["fuzz"], ["gendice-bug"]) as client:
        yield client


@cache
def models_of(strategy):
    generator = Recipe(strategy=strategy, ops="gendice").start()
    return cache(lambda index: to_model(generator.generate(index).graph))


@pytest.mark.parametrize("strategy", ["dice", "guided"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_generator_reaches_the_pattern(kind, strategy):
    assert any(map(KINDS[kind].sites, map(models_of(strategy), range(2000))))


def campaign(bench, kind, operators):
    """The findings, each as its verdict, its operator types and its number of nodes."""
    recipe = {"ops": ",".join([*operators, "Flatten", "Add"]), "max_nodes": 8, "seed": 1}
    run = bench.run("fuzz", [f"gendice-bug:kind={kind}"], {"count": 25, "recipe": recipe})
    assert run.wait().counters["models"] == 25
    return [(Verdict.from_wire(f.verdict), f.operators, f.nodes) for f in bench.findings(run.id)]


@pytest.mark.parametrize(
    ("kind", "verdict", "nodes"),
    [
        ("prelu-slope", "error", 1),
        ("omitted-default", "error", 1),
        ("gemm-without-c", "error", 1),
        ("changed-meaning", "wrong-result", 1),
        ("flatten-reduce-l1", "wrong-result", 2),
        ("lp-pool", "wrong-result", 1),
        ("conv-weights-as-input", "error", 1),
        ("mean-of-one-tensor", "error", 1),
        ("overwritten-input", "wrong-result", 2),
    ],
)
def test_a_campaign_catches_the_bug(faulty_bench, kind, verdict, nodes):
    op = KINDS[kind].op
    findings = campaign(faulty_bench, kind, [op])
    assert (Verdict(verdict), nodes) in {(v, n) for v, operators, n in findings if op in operators}


def test_without_a_bug_the_backend_is_clean(faulty_bench):
    assert campaign(faulty_bench, "none", [kind.op for kind in KINDS.values()]) == []
