"""The table of hand-written derivatives, and the short ones."""

import numpy as np

from diffbench.tools.autodiff.arrays import Array, Arrays
from diffbench.tools.autodiff.formulas import det, gmm, kmeans, llsq, ode
from diffbench.tools.autodiff.kernels import Kernels
from diffbench.tools.manual import geometry, lstm


def _softmax(x: Array) -> Array:
    """Over the first axis: the gradient of log-sum-exp. On short vectors SciPy's is slower."""
    terms = np.exp(x - x.max(0))
    terms /= terms.sum(0)
    return terms


def _gmm(xp: Arrays, *arrays: Array) -> tuple[Array, ...]:
    alpha, mu, q, lower, x, m, gamma, layout = arrays
    k, d = mu.shape
    factor = gmm.factors(xp, q, lower, layout)
    whitened = gmm.whiten(xp, factor, mu, x)
    shares = _softmax(gmm.log_densities(alpha, q, whitened))
    counts = shares.sum(1)
    whitened *= shares[:, None]
    total = whitened.sum(2)
    by_factor = total[:, :, None] * mu[:, None] - (whitened.reshape(k * d, -1) @ x).reshape(k, d, d)
    by_factor -= gamma * gamma * factor
    packed = np.empty((k, d + lower.shape[1] + 1))
    packed[:, layout] = by_factor
    return (
        counts - len(x) * _softmax(alpha),
        (total[:, None] @ factor)[:, 0],
        packed[:, :d] * np.exp(q) + counts[:, None] + m,
        packed[:, d:-1],
    )


def _kmeans(xp: Arrays, centroids: Array, points: Array) -> Array:
    """The gradient is 2 (size centroid - sum of members), and the Hessian's diagonal 2 size."""
    clusters, k = kmeans.nearest(xp, centroids, points), len(centroids)
    sums = np.stack([np.bincount(clusters, column, k) for column in points.T], 1)
    return centroids - sums / np.bincount(clusters, minlength=k)[:, None]


def _llsq(xp: Arrays, x: Array, intervals: Array, *, n: int) -> Array:
    residuals, powers = llsq.residuals_and_powers(xp, x, intervals, n)
    return -(powers @ residuals)


def _ode(xp: Arrays, x: Array, *, s: int) -> Array:
    """The adjoint of the Runge-Kutta steps themselves, not of the exact solution."""
    h = ode.END_TIME / s
    states = [np.zeros_like(x)]
    for _ in range(s - 1):
        states.append(ode.step(xp, x, states[-1], h))
    # Each stage is taken this far along the slope before it, and has this weight in the step.
    reaches, weights = (0, h / 2, h / 2, h), (h / 6, h / 3, h / 3, h / 6)
    by_x, by_y = np.zeros_like(x), np.zeros_like(x)
    by_y[-1] = 1
    for y in reversed(states):
        drivers = [ode.drivers(xp, y)]
        for reach in reaches[1:]:
            drivers.append(ode.drivers(xp, y + reach * x * drivers[-1]))
        by_next, through_later = by_y.copy(), np.zeros_like(x)
        for stage in reversed(range(4)):
            by_slope = weights[stage] * by_next + through_later
            by_x += by_slope * drivers[stage]
            by_state = np.append(by_slope[1:] * x[1:], 0)
            by_y += by_state
            through_later = reaches[stage] * by_state
    return by_x


def _expand(xp: Arrays, stack: Array) -> tuple[Array, Array]:
    """Determinants [count] and their gradients [size,size,count], by the product rule."""
    size, _, count = stack.shape
    if size == 1:
        return stack[0, 0], np.ones_like(stack)
    if size == 2:
        (a, b), (c, d) = stack
        return a * d - b * c, np.array([[d, -c], [-b, a]])
    smaller = det.minors(stack)
    groups = smaller.shape[2] if size == det.BLOCK_SIZE + 1 else 1
    found = [_expand(xp, group) for group in np.split(smaller, groups, 2)]
    values, slopes = (np.concatenate(parts, -1) for parts in zip(*found, strict=True))
    signs, gradients = det.signs(xp, size), np.zeros_like(stack)
    gradients[0] = signs * values.reshape(size, count)
    slopes = slopes.reshape(size - 1, size - 1, size, count) * (signs * stack[0])
    for struck in range(size):
        gradients[1:, :struck] += slopes[:, :struck, struck]
        gradients[1:, struck + 1 :] += slopes[:, struck:, struck]
    return (stack[0] * gradients[0]).sum(0), gradients


def _det(xp: Arrays, flat: Array, *, ell: int) -> Array:
    return _expand(xp, flat.reshape(ell, ell, 1))[1].reshape(-1)


DERIVATIVES: Kernels = {
    "hello": {"double": lambda xp, x: 2 * x},
    "gmm": {"jacobian": _gmm},
    "ba": {"jacobian": geometry.ba_jacobian},
    "ht": {"jacobian": geometry.ht_jacobian},
    "lstm": {"jacobian": lstm.gradient},
    "kmeans": {"dir": _kmeans},
    "det": {"gradient": _det},
    "llsq": {"gradient": _llsq},
    "lse": {"gradient": lambda xp, x: _softmax(x)},
    "ode": {"gradient": _ode},
}
