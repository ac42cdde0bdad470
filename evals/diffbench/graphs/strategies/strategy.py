"""The one way in which every strategy is called."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from diffbench.graphs.ir import Case
from diffbench.graphs.settings import GeneratorSettings


class Strategy(ABC):
    """A source of models. One that does not steer ignores `avoided` and `avoid_pattern`."""

    def __init__(
        self,
        settings: GeneratorSettings,
        seed: int,
        *,
        focus: Sequence[str] = (),
        avoided: Callable[[frozenset[str]], bool] = lambda traits: False,
    ) -> None:
        self.settings = settings
        self.seed = seed
        self.focus = tuple(dict.fromkeys(focus))
        self.avoided = avoided
        self.avoided_patterns: set[frozenset[str]] = set()
        self.prepare()

    @classmethod
    def default_settings(cls, operators: Sequence[str], **overrides: Any) -> GeneratorSettings:
        """The settings that suit this strategy. `overrides` are fields of GeneratorSettings."""
        return GeneratorSettings(operators, **overrides)

    def prepare(self) -> None:
        """Set up any state. Raises ValueError if the strategy cannot do what it is asked."""
        if self.focus:
            raise ValueError("only the guided strategy can focus on an operator")

    @abstractmethod
    def generate(self, index: int) -> Case:
        """The same seed, calls and answers from `avoided` give the same models on any machine."""

    def rng(self, index: int) -> Random:
        """A stream for each model, so that no model depends on how much another drew."""
        return Random(f"{self.seed}/{index}")

    def avoid_pattern(self, operators: frozenset[str]) -> None:
        """From now on, rarely plant a pattern that holds all of these operator types."""
        self.avoided_patterns.add(operators)
