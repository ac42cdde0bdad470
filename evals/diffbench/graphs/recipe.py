"""Generation as users ask for it. `fuzz` and `generate` share these options and their defaults."""

from collections.abc import Callable
from typing import Any

import msgspec

from diffbench.graphs.settings import differentiable_operators, operator_set
from diffbench.graphs.strategies import STRATEGIES
from diffbench.graphs.strategies.strategy import Strategy

# How long generation lasts if neither a time nor a count is given.
DEFAULT_SECONDS = 60.0
_OVERRIDES = ("min_nodes", "max_nodes", "pick_rate", "max_rank", "max_length", "max_inputs")
# A Jacobian costs evaluations for each element, and every node of a deep model blurs a gradient.
_FOR_DERIVATIVES: dict[str, Any] = {
    "dtypes": ("float32", "float64"),
    "max_nodes": 10,
    "max_rank": 4,
    "max_length": 4,
    # A rule must sum over the axes that its operand was stretched along, and that gets forgotten.
    "broadcast_rate": 0.6,
    # Patterns are for optimizers. They repeat a few operators, and their operands are constants.
    "pattern_rate": 0.07,
}


class Recipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """None leaves a setting to the strategy."""

    strategy: str = "guided"
    ops: str = "all"
    focus: tuple[str, ...] = ()
    seed: int = 0
    min_nodes: int | None = None
    max_nodes: int | None = None
    pick_rate: float | None = None
    max_rank: int | None = None
    max_length: int | None = None
    max_inputs: int | None = None

    def start(
        self,
        avoided: Callable[[frozenset[str]], bool] = lambda traits: False,
        *,
        differentiable: bool = False,
    ) -> Strategy:
        """Raises ValueError, with one line, for settings that are impossible."""
        if self.strategy not in STRATEGIES:
            raise ValueError(f"unknown strategy {self.strategy!r}: use {', '.join(STRATEGIES)}")
        kind = STRATEGIES[self.strategy]
        given = {name: value for name in _OVERRIDES if (value := getattr(self, name)) is not None}
        operators = operator_set(self.ops)
        if differentiable:
            longest = max(_FOR_DERIVATIVES["max_nodes"], self.min_nodes or 0)
            given = _FOR_DERIVATIVES | {"max_nodes": longest} | given
            operators = differentiable_operators() if self.ops == "all" else operators
        settings = kind.default_settings(operators, **given)
        focus = operator_set(",".join(self.focus)) if self.focus else ()
        return kind(settings, self.seed, focus=focus, avoided=avoided)
