"""The operator table. Every module in this package is loaded, and declares one family."""

import importlib
import pkgutil
from collections.abc import Mapping

from diffbench.graphs.declaration import DECLARED, Operator

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

OPERATORS: Mapping[str, Operator] = dict(sorted(DECLARED.items()))
