"""GenDice's two baselines, which draw blindly and then check."""

from abc import abstractmethod
from collections.abc import Generator
from random import Random

from diffbench.graphs.builder import Builder
from diffbench.graphs.strategies.blind import BlindBuilder
from diffbench.graphs.strategies.building import Building, draw_plan
from diffbench.graphs.strategies.persistence import NotYet

# How many nodes one call may throw away before the caller gets a turn: some tens of milliseconds.
_STRETCH = 2000
# With this many failures in a row, the tensors so far most likely suit none of the operators.
_DEAD_END = 10_000

# Yields the number of nodes that each failure wasted, and returns the model.
_Search = Generator[int, None, Builder]


class _Baseline(Building):
    _unfinished: tuple[int, _Search] | None = None

    def build(self, index: int) -> Builder:
        """Raises NotYet. The model does not depend on how often the search was suspended."""
        if self._unfinished is None or self._unfinished[0] != index:
            self._unfinished = index, self._search(self.rng(index))
        wasted = 0
        try:
            while wasted < _STRETCH:
                wasted += next(self._unfinished[1])
        except StopIteration as found:
            self._unfinished = None
            builder: Builder = found.value
            return builder
        raise NotYet

    @abstractmethod
    def _search(self, rng: Random) -> _Search: ...


class WholeGraph(_Baseline):
    """Baseline 1: draw a whole graph, its size included, check it once, and drop it if invalid."""

    def _search(self, rng: Random) -> _Search:
        while True:
            opset, operators, size = draw_plan(self.settings, rng)
            b = BlindBuilder(self.settings, opset, rng)
            sketches = [b.sketch(b.choice(operators)) for _ in range(size)]
            if all(map(b.attempt, sketches)):
                return b
            yield size


class Incremental(_Baseline):
    """Baseline 2: draw one node, its operator included, until it is valid, and then the next."""

    def _search(self, rng: Random) -> _Search:
        while True:
            opset, operators, size = draw_plan(self.settings, rng)
            b = BlindBuilder(self.settings, opset, rng)
            failures = 0
            while failures < _DEAD_END:
                if not b.attempt(b.sketch(b.choice(operators))):
                    failures += 1
                    yield 1
                elif len(b.nodes) == size:
                    return b
                else:
                    failures = 0
