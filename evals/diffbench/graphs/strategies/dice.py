"""GenDice's strategy: draw each operator uniformly, then solve for operands that suit it."""

from diffbench.graphs.builder import Builder
from diffbench.graphs.ir import Case
from diffbench.graphs.settings import GeneratorSettings
from diffbench.graphs.strategies.building import Building, DiceBuilder, draw_plan


class Dice(Building):
    def build(self, index: int) -> Builder:
        rng = self.rng(index)
        opset, operators, size = draw_plan(self.settings, rng)
        builder = DiceBuilder(self.settings, opset, rng)
        for _ in range(size):
            op = builder.choice(operators)
            builder.emit(op, builder.draw(op))
        return builder


def generate(settings: GeneratorSettings, seed: int, index: int) -> Case:
    """Model number `index` of the campaign `seed`: the same on any machine, in any order."""
    return Dice(settings, seed).generate(index)
