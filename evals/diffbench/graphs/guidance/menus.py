"""Which opset a model has, and so which operators it may use."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from diffbench.graphs.patterns import PATTERNS
from diffbench.graphs.patterns.planter import Pattern
from diffbench.graphs.schema import schema_of
from diffbench.graphs.settings import GeneratorSettings, check_operators

# From here on is what exporters write today, and where compilers implement the most.
_RECENT_OPSET = 17
_RECENT_WEIGHT = 4
# The share of models whose opset is chosen for the sake of one revision of one operator.
_FEATURING = 0.35


class Menu(NamedTuple):
    opset: int
    operators: tuple[str, ...]  # without the focus
    focus: tuple[str, ...]
    usable: dict[str, None]  # both, as an ordered set
    patterns: tuple[Pattern, ...]


class Menus:
    def __init__(self, settings: GeneratorSettings, focus: Sequence[str]) -> None:
        if focus:
            check_operators(focus)
        others = [op for op in settings.operators if op not in focus]
        menus = [_menu(opset, others, focus) for opset in settings.opsets]
        for op in focus:
            if not any(op in menu.focus for menu in menus):
                raise ValueError(f"{op} does not exist in opsets {list(settings.opsets)}")
        menus = [menu for menu in menus if (menu.focus if focus else menu.operators)]
        self._weighted = [
            menu
            for menu in menus
            for _ in range(_RECENT_WEIGHT if menu.opset >= _RECENT_OPSET else 1)
        ]
        revisions: dict[tuple[str, int], list[Menu]] = {}
        for menu in menus:
            for op in menu.focus or menu.operators:
                if schema := schema_of(op, menu.opset):
                    revisions.setdefault((op, schema.version), []).append(menu)
        self._revisions = [(op, having) for (op, _), having in revisions.items()]

    def draw(self, rng: Random) -> tuple[Menu, str | None]:
        """A menu, and perhaps an operator that the model should hold."""
        featured, menus = None, self._weighted
        if rng.random() < _FEATURING:
            featured, menus = self._revisions[int(rng.random() * len(self._revisions))]
        menu = menus[int(rng.random() * len(menus))]
        return menu, None if menu.focus else featured


def _menu(opset: int, others: Sequence[str], focus: Sequence[str]) -> Menu:
    usable = dict.fromkeys(op for op in (*others, *focus) if schema_of(op, opset))
    patterns = [p for p in PATTERNS.values() if all(op in usable for op in p.operators)]
    others, focus = (tuple(op for op in ops if op in usable) for ops in (others, focus))
    return Menu(opset, others, focus, usable, tuple(patterns))
