"""What GenDice's three strategies share."""

from abc import abstractmethod
from random import Random

from diffbench.graphs.builder import Builder
from diffbench.graphs.ir import Case
from diffbench.graphs.settings import GeneratorSettings
from diffbench.graphs.strategies.strategy import Strategy


class DiceBuilder(Builder):
    def arity(self) -> int:
        """The larger of two draws: 3.8 on average at a limit of 5, where the original has 4."""
        return 1 + int(max(self.random(), self.random()) * self.settings.max_inputs)


class Building(Strategy):
    """A strategy that can hand over its builder, whose shapes then need no second inference."""

    @abstractmethod
    def build(self, index: int) -> Builder:
        """A builder that holds the finished model."""

    def generate(self, index: int) -> Case:
        return self.build(index).finish()


def draw_plan(settings: GeneratorSettings, rng: Random) -> tuple[int, tuple[str, ...], int]:
    """An opset, the operators that it has, and a number of nodes."""
    opset, operators = settings.menus[int(rng.random() * len(settings.menus))]
    sizes = range(settings.min_nodes, settings.max_nodes + 1)
    return opset, operators, sizes[int(rng.random() * len(sizes))]
