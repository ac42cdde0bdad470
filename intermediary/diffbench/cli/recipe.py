"""The options that `fuzz`, `generate` and `experiment` share."""

import secrets
from argparse import Namespace
from typing import Any

_FIELDS = (
    *("strategy", "ops", "focus", "seed", "min_nodes", "max_nodes", "pick_rate"),
    *("max_rank", "max_length", "max_inputs"),
)
# Short enough to type again.
_SEEDS = 10**9


def recipe_fields(arguments: Namespace) -> dict[str, Any]:
    """Those that the user gave, and a seed."""
    given = {name: value for name in _FIELDS if (value := vars(arguments).get(name)) is not None}
    return {"seed": secrets.randbelow(_SEEDS)} | given
