"""Ways to build models.

strategy = STRATEGIES[name]
settings = strategy.default_settings(operators, max_nodes=10)
case = strategy(settings, seed).generate(index)

The baselines `random` and `incremental` may raise NotYet, so call them through `persist`.
"""

from collections.abc import Mapping

from diffbench.graphs.strategies.baselines import Incremental, WholeGraph
from diffbench.graphs.strategies.dice import Dice
from diffbench.graphs.strategies.guided import Guided
from diffbench.graphs.strategies.strategy import Strategy

STRATEGIES: Mapping[str, type[Strategy]] = {
    "guided": Guided,
    "dice": Dice,
    "random": WholeGraph,
    "incremental": Incremental,
}
