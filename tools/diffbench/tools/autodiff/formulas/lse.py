"""Log-sum-exp, from its primitives."""

from diffbench.tools.autodiff.arrays import Array, Arrays


def log_sum_exp(xp: Arrays, x: Array) -> Array:
    """Over the first axis."""
    # The result is the same for any shift, so no derivative flows through it.
    fixed = xp.constant(x)
    shift = fixed.max() if x.ndim == 1 else xp.amax(fixed, 0)
    return xp.log(xp.exp(x - shift).sum(0)) + shift
