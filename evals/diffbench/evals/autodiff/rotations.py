"""Rotations as matrix exponentials, which have no special case at zero and take a complex step."""

import numpy as np
from scipy.linalg import expm

from diffbench.evals.autodiff.validation import Array


def rotation(axis_angle: Array) -> Array:
    """The 3 x 3 matrix for each vector on the last axis."""
    return np.asarray(expm(np.cross(np.eye(3), axis_angle[..., None, :])))
