"""Bundle adjustment: the residuals of every observation, and their sparse Jacobian."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from diffbench.tools.autodiff.arrays import Array, Arrays, Autodiff
from diffbench.tools.autodiff.formulas.rotations import rotate

CAMERA, POINT = 11, 3
# In a reprojection's row: a camera's entries, a point's and a weight's.
ROW = CAMERA + POINT + 1
_BLOCK = 8192

# The 15 that a reprojection depends on, each with an entry for every observation of a block.
Parameters = Sequence[Array]


class Scene(NamedTuple):
    # [11,n] and [3,m].
    cameras: Array
    points: Array
    # One row for each observation.
    camera_of: Array
    point_of: Array
    weights: Array
    features: Array


def _reprojection(xp: Arrays, parameters: Parameters, features: Array) -> tuple[Array, Array]:
    *r, cx, cy, cz, focal, u0, v0, k1, k2, px, py, pz, weight = parameters
    x, y, z = rotate(xp, r, (px - cx, py - cy, pz - cz))
    u, v = x / z, y / z
    radius2 = u * u + v * v
    zoom = focal * (1 + radius2 * (k1 + k2 * radius2))
    return weight * (u * zoom + u0 - features[0]), weight * (v * zoom + v0 - features[1])


def _weight_error(weights: Array) -> Array:
    return 1 - weights * weights


def _observations(
    xp: Arrays, scene: Scene, function: Callable[[Parameters, Array], Array]
) -> list[Array]:
    """Calls `function` on each block's parameters and features [2,count]."""

    def block(camera_of: Array, point_of: Array, weights: Array, features: Array) -> Array:
        parameters = [*scene.cameras[:, camera_of], *scene.points[:, point_of], weights]
        return function(parameters, features.T)

    return xp.blocks(block, scene[2:], _BLOCK)


def objective(xp: Arrays, *arrays: Array) -> tuple[Array, Array]:
    scene = Scene(*arrays)
    pieces = _observations(xp, scene, lambda *block: xp.stack(_reprojection(xp, *block), 1))
    return xp.concatenate(pieces), _weight_error(scene.weights)


def sparse_jacobian(
    xp: Arrays,
    scene: Scene,
    two_rows: Callable[[Parameters, Array], Sequence[Parameters]],
    weight_slopes: Array,
) -> tuple[Array, Array, Array]:
    """Row offsets, columns and values (CSR). `two_rows` gives both residuals' derivatives."""
    p = len(scene.weights)
    first_point = CAMERA * scene.cameras.shape[1]
    first_weight = first_point + POINT * scene.points.shape[1]

    def indices(count: int) -> Array:
        return xp.arange(count, dtype=xp.int32)

    def block_columns(camera_of: Array, point_of: Array, weight_column: Array) -> Array:
        camera = CAMERA * camera_of[:, None] + indices(CAMERA)
        point = POINT * point_of[:, None] + (first_point + indices(POINT))
        return xp.concatenate([camera, point, weight_column[:, None]] * 2, 1).reshape(-1)

    def block_values(parameters: Parameters, features: Array) -> Array:
        first, second = two_rows(parameters, features)
        return xp.stack([*first, *second]).T.reshape(-1)

    weight_columns = first_weight + indices(p)
    offsets = [ROW * indices(2 * p), 2 * p * ROW + indices(p + 1)]
    columns = xp.blocks(block_columns, [scene.camera_of, scene.point_of, weight_columns], _BLOCK)
    return (
        xp.concatenate(offsets),
        xp.concatenate([*columns, weight_columns]),
        xp.concatenate([*_observations(xp, scene, block_values), weight_slopes]),
    )


def jacobian(xp: Autodiff, *arrays: Array) -> tuple[Array, Array, Array]:
    # Each observation has its own copy of its parameters. So the gradient of a residual's sum over
    # observations holds that residual's row for every one of them.
    def two_rows(parameters: Parameters, features: Array) -> Sequence[Parameters]:
        return xp.gradients(lambda x: [e.sum() for e in _reprojection(xp, x, features)], parameters)

    scene = Scene(*arrays)
    (weight_slopes,) = xp.gradient(lambda w: _weight_error(w).sum(), scene.weights)
    return sparse_jacobian(xp, scene, two_rows, weight_slopes)
