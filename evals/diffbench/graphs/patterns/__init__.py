"""The subgraphs that optimizers rewrite. Each module here registers one family."""

import importlib
import pkgutil
from collections.abc import Mapping

from diffbench.graphs.patterns.planter import REGISTERED, Pattern

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

PATTERNS: Mapping[str, Pattern] = dict(sorted(REGISTERED.items()))
