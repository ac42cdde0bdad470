"""What a campaign has covered and what it keeps avoiding, in a fixed amount of memory."""

from collections import Counter
from collections.abc import Hashable
from zlib import crc32

import numpy as np

_SLOTS = 1 << 20
# Counts are halved this often, so that the table never fills and old combinations return.
_HALF_LIFE = _SLOTS // 4
# Whatever is always avoided is still tried now and then: the answer may hang on something else.
_LEAST_RATE = 0.02


class Rates:
    """For each key, a running mean of recent yes-or-no outcomes. It starts at 1."""

    def __init__(self, step: float) -> None:
        self._step = step
        self._means: dict[Hashable, float] = {}

    def __getitem__(self, key: Hashable) -> float:
        return self._means.get(key, 1.0)

    def record(self, key: Hashable, outcome: bool) -> None:
        mean = self._means.get(key, 1.0)
        self._means[key] = max(mean + self._step * (outcome - mean), _LEAST_RATE)


class Coverage:
    """Every key is made of operators, revisions and dtypes, so there are only so many."""

    def __init__(self) -> None:
        # How often draws pass `avoided`: by (operator, revision), (operator, dtype) and dtype.
        # Under a pattern's name, how often it could be planted.
        self.allowed = Rates(step=0.15)
        # How often an operator's nodes have traits that no earlier node had.
        self.novel = Rates(step=0.05)
        self.pairs: Counter[tuple[str, str]] = Counter()
        self._counts = bytearray(_SLOTS)
        self._recorded = 0

    @staticmethod
    def slot(traits: frozenset[str]) -> int:
        # Python's own hash of a string differs from one process to the next.
        return crc32("|".join(sorted(traits)).encode()) % _SLOTS

    def seen(self, slot: int) -> int:
        return self._counts[slot]

    def record(self, op: str, slot: int, producers: list[str]) -> None:
        count = self._counts[slot]
        self.novel.record(op, not count)
        self._counts[slot] = min(count + 1, 255)
        for producer in producers:
            self.pairs[producer, op] += 1
        self._recorded += 1
        if self._recorded % _HALF_LIFE == 0:
            np.frombuffer(self._counts, np.uint8)[:] >>= 1
            self.pairs = Counter({pair: n // 2 for pair, n in self.pairs.items() if n > 1})
