"""Builds models whose outputs are decided, out of what a campaign has covered least."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from diffbench.graphs.dtypes import NATIVE
from diffbench.graphs.guidance.builder import GuidedBuilder, Sourcing
from diffbench.graphs.guidance.coverage import Coverage
from diffbench.graphs.guidance.flaws import Flaw, Rejected
from diffbench.graphs.guidance.menus import Menu, Menus
from diffbench.graphs.guidance.style import PLAIN, STYLES
from diffbench.graphs.ir import Case, Tensor
from diffbench.graphs.judge.noise import Noise
from diffbench.graphs.patterns.planter import Pattern, Planter
from diffbench.graphs.settings import GeneratorSettings
from diffbench.graphs.strategies.strategy import Strategy

_LONG_RATE = 0.1
_FOCUS_SHARE = 1 / 3
# A model ends early after this many steps in a row have added nothing.
_PATIENCE = 12
_CANDIDATES = 100
_INSISTENCE = 20
_NEARBY = 8
# An operator that is allowed less often than this gets one draw, and not three.
_HOPELESS = 0.2
_FOCUSED_PATTERNS = 8
_KNOWN_PATTERN = 0.03
_KNOWN_PART = 0.25


class Guided(Strategy):
    @classmethod
    def default_settings(cls, operators: Sequence[str], **overrides: Any) -> GeneratorSettings:
        """Every native dtype, and some long axes unless `max_length` is given."""
        defaults: dict[str, Any] = {
            "dtypes": [dtype.name for dtype in NATIVE],
            "long_rate": 0 if "max_length" in overrides else _LONG_RATE,
        }
        return GeneratorSettings(operators, **(defaults | overrides))

    def prepare(self) -> None:
        self._menus = Menus(self.settings, self.focus)
        self._dtypes = [dtype for dtype in NATIVE if dtype.name in self.settings.dtypes]
        self._coverage = Coverage()
        self._noise = Noise()

    def generate(self, index: int) -> Case:
        rng = self.rng(index)
        menu, featured = self._menus.draw(rng)
        b = GuidedBuilder(self.settings, menu.opset, rng, self._coverage, self.avoided, self._noise)
        b.style = b.weighted(*zip(*STYLES, strict=True))
        b.main_dtype = b.any_dtype(self._dtypes)
        with np.errstate(all="ignore"):
            self._grow(b, menu, featured)
        return b.finish()

    def _grow(self, b: GuidedBuilder, menu: Menu, featured: str | None) -> None:
        settings, nodes = self.settings, b.nodes
        size = b.integer(settings.min_nodes, settings.max_nodes)
        focused = failures = 0
        while len(nodes) < size and failures < _PATIENCE:
            before = len(nodes)
            anchor = b.recent()
            due = (before + 1) * _FOCUS_SHARE - focused
            if menu.focus and not focused and (before == size - 1 or b.chance(due)):
                self._insist(b, menu.focus, anchor)
            elif menu.focus and (not menu.operators or (not failures and b.chance(due))):
                _add(b, self._choose(b, menu.focus, anchor), anchor)
            elif featured and b.chance(1 / (size - before)):
                if b.chance(b.allowed(featured)):
                    _add(b, featured, anchor)
                featured = None
            elif not self._perhaps_plant(b, menu, anchor, owed=not focused):
                _add(b, self._choose(b, menu.operators, anchor), anchor)
            if failures > _PATIENCE // 2 and len(nodes) == before < settings.min_nodes:
                options = menu.operators or menu.focus
                _add_fresh(b, self._choose(b, options, None), Flaw.UNDECIDED)
            focused += sum(node.op in menu.focus for node in nodes[before:])
            failures = 0 if len(nodes) > before else failures + 1
        if not nodes or (menu.focus and not focused):
            self._insist(b, menu.focus or menu.operators, None)

    def _perhaps_plant(
        self, b: GuidedBuilder, menu: Menu, anchor: Tensor | None, owed: bool
    ) -> bool:
        """`owed` says that the model has yet to get its focus, and needs room for it."""
        if not menu.patterns or not b.chance(self.settings.pattern_rate + b.style.computed_shapes):
            return False
        before = len(b.nodes)
        room = self.settings.max_nodes - before - bool(menu.focus and owed)
        # One draw serves both checks: before the work, and again with the optional nodes known.
        luck = b.random()
        pattern = self._choose_pattern(b, menu, room, luck)
        if pattern is None:
            return False
        planted = False
        with suppress(Rejected), b.atomically():
            Planter(b, menu.usable, anchor).plant(pattern)
            planted = True
            operators = [node.op for node in b.nodes[before:]]
            if len(operators) > room or luck >= self._tolerance(operators):
                raise Rejected(Flaw.AVOIDED)
        self._coverage.allowed.record(pattern.name, planted)
        return len(b.nodes) > before

    def _choose_pattern(
        self, b: GuidedBuilder, menu: Menu, room: int, luck: float
    ) -> Pattern | None:
        weights = [pattern.weight for pattern in menu.patterns]
        for index, pattern in enumerate(menu.patterns):
            if len(pattern.operators) > room:
                weights[index] = 0
            elif menu.focus and any(op in pattern.operators for op in menu.focus):
                weights[index] *= _FOCUSED_PATTERNS
            elif b.style.computed_shapes and "Shape" in pattern.operators:
                weights[index] *= len(weights)
        pattern = b.weighted(menu.patterns, weights)
        rates = [self._coverage.allowed[pattern.name], *map(b.allowed, pattern.operators)]
        wanted = b.chance(min(rates))
        fits = len(pattern.operators) <= room
        return pattern if wanted and fits and luck < self._tolerance(pattern.operators) else None

    def _tolerance(self, operators: Sequence[str]) -> float:
        """How often to plant these operators, given the multi-node bugs already found."""
        held = frozenset(operators)
        found = [len(bug) for bug in self.avoided_patterns if bug <= held]
        if not found:
            return 1
        # A bug in Div and Mul is no reason to stop testing layer norm, which also holds both.
        return _KNOWN_PATTERN if 2 * max(found) >= len(held) else _KNOWN_PART

    def _choose(self, b: GuidedBuilder, options: Sequence[str], anchor: Tensor | None) -> str:
        """Rejection sampling, whose cost does not grow with the number of operators."""
        coverage = self._coverage
        producer = b.producers.get(anchor.name, "") if anchor else ""
        dtype = anchor.dtype if anchor else b.main_dtype
        for _ in range(_CANDIDATES):
            op = b.choice(options)
            weight = b.allowed(op) * (0.5 + 0.5 * coverage.novel[op])
            weight *= 0.4 + 0.6 / (1 + coverage.pairs.get((producer, op), 0))
            schema = b.schema_for(op)
            follows = schema.inputs and dtype in schema.inputs[0].dtypes
            weight *= coverage.allowed[op, dtype] if follows else 0.25
            if b.random() < weight:
                break
        return op

    def _insist(self, b: GuidedBuilder, options: Sequence[str], anchor: Tensor | None) -> None:
        """Add one of the operators, lowering the standard until a node meets it."""
        if _add(b, self._choose(b, options, anchor), anchor):
            return
        for tolerated in (Flaw.DULL, Flaw.UNDECIDED, Flaw.AVOIDED):
            for _ in range(_INSISTENCE):
                if _add_fresh(b, self._choose(b, options, None), tolerated):
                    return
        raise RuntimeError(f"no draw of {', '.join(options)} is valid at opset {b.opset}")


def _add(b: GuidedBuilder, op: str, anchor: Tensor | None) -> bool:
    """Try the operator on the anchor, then elsewhere in the graph, then on new leaves."""
    if b.nodes and b.chance(b.style.folded):
        first = Sourcing(constants=1, fed_first=False)
    else:
        first = Sourcing(anchor, reuse=0.7)
    # Without a few dull nodes, IsNaN would never follow an ordinary result.
    flaw = _attempt(b, op, first, b.weighted((Flaw.NONE, Flaw.STALE, Flaw.DULL), (8, 1, 1)))
    if flaw is Flaw.AVOIDED and b.allowed(op) < _HOPELESS:
        return False
    if flaw:
        if flaw is not Flaw.STALE and b.reusable and b.chance(0.6):
            anchor = b.choice(b.reusable[-_NEARBY:])
        flaw = _attempt(b, op, Sourcing(anchor, reuse=0.3), Flaw.NONE)
    if flaw:
        # A result that is always flat, such as IsNaN's, may be waiting for special values.
        return _add_fresh(b, op, Flaw.DULL, specials=0.7 if flaw is Flaw.DULL else 0)
    if b.reusable and b.chance(0.04):
        b.expose(b.reusable[-1])
    return True


def _add_fresh(b: GuidedBuilder, op: str, tolerated: Flaw, specials: float = 0) -> bool:
    """Try the operator on new, ordinary leaves of any dtype."""
    style, dtype = b.style, b.main_dtype
    b.style, b.main_dtype = PLAIN._replace(specials=specials), None
    flaw = _attempt(b, op, Sourcing(), tolerated)
    b.style, b.main_dtype = style, dtype
    return not flaw


def _attempt(b: GuidedBuilder, op: str, sourcing: Sourcing, tolerated: Flaw) -> Flaw | None:
    b.source(sourcing)
    try:
        b.emit(op, b.draw(op), tolerated)
    except Rejected as rejection:
        return rejection.flaw
    return None
