"""A polynomial's squared distance from the sign function."""

from diffbench.tools.autodiff.arrays import Array, Arrays


def residuals_and_powers(xp: Arrays, x: Array, intervals: Array, n: int) -> tuple[Array, Array]:
    """`intervals` is n - 1 as data, so that no compiler can work out the powers beforehand."""
    # The numerator is exact, so the middle of an odd grid is exactly 0.
    t = (2 * xp.arange(n) - intervals) / intervals
    powers, stride = xp.ones((1, n)), t
    while len(powers) < len(x):
        powers = xp.concatenate([powers, powers[: len(x) - len(powers)] * stride])
        stride = stride * stride
    return xp.sign(t) - x @ powers, powers


def primal(xp: Arrays, x: Array, intervals: Array, *, n: int) -> Array:
    residuals, _ = residuals_and_powers(xp, x, intervals, n)
    return (residuals * residuals).sum() / 2
