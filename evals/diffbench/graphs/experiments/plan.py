"""Which generators each experiment compares."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from diffbench.graphs.recipe import Recipe

PAPER_STRATEGIES = ("dice", "random", "incremental")
PAPER_RECIPE = Recipe(
    strategy="dice",
    ops="gendice",
    min_nodes=1,
    max_nodes=30,
    pick_rate=0.95,
    max_rank=5,
    max_length=5,
    max_inputs=5,
)
_PICK_RATES = (0.5, 0.8, 0.9, 0.95, 0.98, 0.99)


class Experiment(NamedTuple):
    name: str
    title: str
    arms: Mapping[str, Recipe]  # by label. Experiments that share an arm share its trials.


def experiments(base: Recipe, strategies: Sequence[str]) -> list[Experiment]:
    """`base` has every setting. Each experiment overrides those that it varies or fixes."""

    def compared(**changes: int) -> dict[str, Recipe]:
        return {name: replace(base, strategy=name, **changes) for name in strategies}

    sweep = {str(rate): replace(base, strategy="dice", pick_rate=rate) for rate in _PICK_RATES}
    sizes = f"{base.min_nodes} to {base.max_nodes} nodes"
    return [
        Experiment("mixed", f"Mixed sizes, {sizes}", compared()),
        Experiment("pick-rate", f"Pick rates of dice, {sizes}", sweep),
        Experiment("small", "10 nodes", compared(min_nodes=10, max_nodes=10)),
        Experiment("large", "100 nodes", compared(min_nodes=100, max_nodes=100)),
    ]
