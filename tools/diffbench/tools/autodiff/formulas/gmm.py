"""The log-posterior of a Gaussian mixture under a Wishart prior."""

import math

from diffbench.tools.autodiff.arrays import Array, Arrays
from diffbench.tools.autodiff.formulas.lse import log_sum_exp


def factors(xp: Arrays, q: Array, lower: Array, layout: Array) -> Array:
    """The triangles Q [k,d,d]. `layout` [d,d] indexes the diagonal, `lower` and a zero."""
    return xp.concatenate([xp.exp(q), lower, xp.zeros((len(q), 1))], 1)[:, layout]


def whiten(xp: Arrays, factor: Array, mu: Array, x: Array) -> Array:
    """Q (x - mu) [k,d,n], as one matrix product in homogeneous coordinates."""
    k, d = mu.shape
    affine = xp.concatenate([factor, -(factor * mu[:, None]).sum(2)[..., None]], 2)
    points = xp.concatenate([x.T, xp.ones((1, len(x)))])
    return (affine.reshape(k * d, d + 1) @ points).reshape(k, d, -1)


def log_densities(alpha: Array, q: Array, whitened: Array) -> Array:
    """Of each point under each weighted component [k,n], but for a constant."""
    return (alpha + q.sum(1))[:, None] - 0.5 * (whitened * whitened).sum(1)


def objective(
    xp: Arrays,
    alpha: Array,
    mu: Array,
    q: Array,
    lower: Array,
    x: Array,
    m: Array,
    gamma: Array,
    layout: Array,
) -> Array:
    (n, d), k = x.shape, len(alpha)
    factor = factors(xp, q, lower, layout)
    densities = log_densities(alpha, q, whiten(xp, factor, mu, x))
    scale = log_sum_exp(xp, alpha) + d / 2 * math.log(2 * math.pi)
    likelihood = log_sum_exp(xp, densities).sum() - n * scale

    freedom = m + (d + 1)
    log_gamma = xp.gammaln((freedom - xp.arange(d)) / 2).sum() + d * (d - 1) / 4 * math.log(math.pi)
    normalizer = k * (freedom * d * xp.log(gamma / math.sqrt(2)) - log_gamma)
    return likelihood + normalizer - gamma * gamma / 2 * (factor * factor).sum() + m * q.sum()
