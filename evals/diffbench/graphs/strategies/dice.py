"""GenDice's strategy: draw each operator uniformly, then solve for operands that suit it."""

from random import Random

from diffbench.graphs.builder import Builder
from diffbench.graphs.ir import Case
from diffbench.graphs.settings import GeneratorSettings
from diffbench.graphs.strategies.strategy import Strategy


def generate(settings: GeneratorSettings, seed: int, index: int) -> Case:
    """Model number `index` of the campaign `seed`: the same on any machine, in any order."""
    rng = Random(f"{seed}/{index}")
    opset, operators = settings.menus[int(rng.random() * len(settings.menus))]
    builder = Builder(settings, opset, rng)
    for _ in range(builder.integer(settings.min_nodes, settings.max_nodes)):
        builder.add(builder.choice(operators))
    return builder.finish()


class Dice(Strategy):
    def generate(self, index: int) -> Case:
        return generate(self.settings, self.seed, index)
