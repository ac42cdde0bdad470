"""Limits that a service's operator may set."""

import math
import os
from contextlib import suppress

from diffbench.sdk.errors import BadInput


def number_in(variable: str, default: float) -> float:
    text = os.environ.get(variable, "")
    with suppress(ValueError):
        if 0 <= (number := float(text or default)) < math.inf:
            return number
    raise BadInput(f"{variable} must be a number, 0 or more, not {text!r}")
