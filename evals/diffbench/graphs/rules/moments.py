"""Standardizing by mean and variance, and how far each step of it may be off."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from diffbench.graphs.ir import Array
from diffbench.graphs.rules.precision import SINGLE, Precision
from diffbench.graphs.rules.rounding import growth

Axes = tuple[int, ...]


class Moments(NamedTuple):
    """Values, or their absolute errors. All but the last keep the reduced axes at length 1."""

    mean: Any
    variance: Any
    inverse: Any  # 1 / sqrt(variance + epsilon)
    standard: Any  # (x - mean) * inverse


def average(x: Array, axes: Axes) -> Any:
    """Unlike `np.mean`, this does not warn about an empty axis."""
    return x.sum(axes, keepdims=True) / prod(x.shape[axis] for axis in axes)


def moments(x: Array, axes: Axes, epsilon: float, centred: bool = True) -> Moments:
    mean = average(x, axes) if centred else 0.0
    deviation = x - mean
    variance = average(deviation * deviation, axes)
    inverse = 1 / np.sqrt(variance + epsilon)
    return Moments(mean, variance, inverse, deviation * inverse)


def moment_errors(
    x: Array, x_error: Array, axes: Axes, epsilon: float, exact: Moments, precision: Precision
) -> Moments:
    """The errors of `exact`, which are NaN where there is no bound."""
    unit, floor, ceiling = precision
    terms = prod(x.shape[axis] for axis in axes)
    size, power = np.abs(x), average(x * x, axes)
    summed = growth(terms) * unit
    mean = summed * average(size, axes) + floor
    mean = np.where(average(size, axes) * terms > ceiling, np.nan, mean)
    # As E[x^2] - E[x]^2, the variance has the error of the larger terms.
    variance = summed * (power + exact.mean**2) + floor
    variance = np.where(power * terms > ceiling, np.nan, variance)
    relative = (variance + abs(epsilon) * max(unit, SINGLE)) * exact.inverse**2
    # Beyond these the radicand may be negative, or the result far from linear in x.
    steady = relative < 1 / 4
    if x_error.ndim:
        steady &= average(x_error * x_error, axes) * exact.inverse**2 < 1 / 4
    relative = np.where(steady & (exact.inverse < ceiling), relative / 2 + 2 * unit, np.nan)
    shifted = (mean if np.ndim(exact.mean) else floor) + unit * (size + np.abs(exact.mean))
    standard = shifted * exact.inverse + relative * np.abs(exact.standard) + floor
    return Moments(mean, variance, relative * exact.inverse, standard)
