"""Derivatives that nobody derived: f'(x) is Im f(x + ih) / h, to rounding, for analytic f.

Nothing is subtracted, so the step can be too small to matter. The function must not take absolute
values or conjugates, and must branch on real parts only.
"""

from collections.abc import Callable

import numpy as np

from diffbench.evals.autodiff.validation import Array

STEP = 1e-30


def jacobian(function: Callable[[Array], Array], x: Array) -> Array:
    """Derivatives by each position on the last axis of `x`, along a new last axis."""
    steps = np.eye(x.shape[-1]) * STEP * 1j
    return np.stack([function(x + step).imag / STEP for step in steps], axis=-1)
