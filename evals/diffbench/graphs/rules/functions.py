"""Functions that NumPy lacks. SciPy takes longer to load than this package, so only erf uses it."""

from typing import Any

import numpy as np

from diffbench.graphs.ir import Array


def erf(x: Array) -> Any:
    import scipy.special

    return scipy.special.erf(x.astype(np.float64, copy=False))


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))
