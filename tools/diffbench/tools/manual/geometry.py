"""The Jacobians of ba and ht."""

from collections.abc import Sequence

import numpy as np

from diffbench.tools.autodiff.arrays import Array, Arrays
from diffbench.tools.autodiff.formulas import ba, ht
from diffbench.tools.autodiff.formulas.rotations import Vector, coefficients, cross, turn

# The derivatives, at zero, of a rotation about x and of one about z.
_ABOUT_X, _ABOUT_Z = np.zeros((2, 4, 4))
_ABOUT_X[2, 1], _ABOUT_X[1, 2] = 1, -1
_ABOUT_Z[1, 0], _ABOUT_Z[0, 1] = 1, -1


def _spin_coefficient(r: Vector, first: Array) -> Array:
    """A change dr turns whatever r has rotated further, about `turn(r, second, this, dr)`."""
    squared = r[0] * r[0] + r[1] * r[1] + r[2] * r[2]
    return (1 - first) / np.where(squared > 0, squared, 1)


def ba_jacobian(xp: Arrays, *arrays: Array) -> tuple[Array, Array, Array]:
    def two_rows(parameters: ba.Parameters, features: Array) -> Sequence[ba.Parameters]:
        *r, cx, cy, cz, focal, u0, v0, k1, k2, px, py, pz, weight = parameters
        first, second = coefficients(xp, r)
        third = _spin_coefficient(r, first)
        seen = turn(r, first, second, (px - cx, py - cy, pz - cz))
        u, v = seen[0] / seen[2], seen[1] / seen[2]
        radius2 = u * u + v * v
        distortion, bend = 1 + radius2 * (k1 + k2 * radius2), 2 * k1 + 4 * k2 * radius2
        gain = weight * focal
        rows = np.zeros((2, ba.ROW, len(weight)))
        for axis, (row, own) in enumerate(zip(rows, (u, v), strict=True)):
            by_plane = [own * bend * u, own * bend * v]
            by_plane[axis] += distortion
            by_u, by_v = (gain / seen[2] * slope for slope in by_plane)
            by_seen = by_u, by_v, -(by_u * u + by_v * v)
            # Negating the first coefficient transposes a turn.
            row[0:3] = turn(r, -second, third, cross(seen, by_seen))
            row[11:14] = turn(r, -first, second, by_seen)
            row[3:6] = -row[11:14]
            row[6], row[7 + axis] = weight * own * distortion, weight
            row[9] = gain * own * radius2
            row[10] = row[9] * radius2
            row[14] = focal * own * distortion + (u0, v0)[axis] - features[axis]
        return list(rows)

    scene = ba.Scene(*arrays)
    return ba.sparse_jacobian(xp, scene, two_rows, -2 * scene.weights)


def _placed_bones(xp: Arrays, theta: Array, hand: ht.Hand) -> tuple[Array, Array]:
    """Each bone's transform, globally rotated [bones,3,4], and its slopes [26,bones,3,4]."""
    count = len(hand.parents)
    joints, bones = ht.joint_rotations(xp, theta, count), np.arange(count)
    relatives, (x_angles, z_angles) = hand.base_relatives @ joints, ht.angle_layout(count)
    # The extra row takes the angles that are fixed.
    slopes = np.zeros((ht.PARAMETERS + 1, count, 4, 4))
    slopes[x_angles, bones] = relatives @ _ABOUT_X
    slopes[z_angles, bones] = hand.base_relatives @ _ABOUT_Z @ joints
    absolutes = ht.chain(xp, relatives, hand.parents)
    for bone, parent in enumerate(hand.parents):
        if parent >= 0:
            through_parent = slopes[:, parent] @ relatives[bone]
            slopes[:, bone] = through_parent + absolutes[parent] @ slopes[:, bone]

    rotation, r = ht.global_rotation(xp, theta) * hand.mirror, theta[:3]
    placed = rotation @ (absolutes @ hand.inverse_base_absolutes)[:, :3]
    slopes = rotation @ (slopes[:-1] @ hand.inverse_base_absolutes)[:, :, :3]
    if r @ r >= ht.SMALLEST_ANGLE**2:
        first, second = coefficients(xp, r)
        for axis, change in enumerate(np.eye(3).tolist()):
            spin = turn(r, second, _spin_coefficient(r, first), change)
            slopes[axis] = np.stack(cross(spin, placed.swapaxes(0, 1)), 1)
    return placed, slopes


def ht_jacobian(xp: Arrays, theta: Array, us: Array, *arrays: Array) -> Array:
    hand = ht.Hand(*arrays)
    placed, slopes = _placed_bones(xp, theta, hand)
    features, corners = ht.skinning_features(hand).T, hand.corners[hand.correspondences]
    # A residual falls as its model point rises.
    by_theta = features @ -slopes.transpose(1, 3, 2, 0).reshape(features.shape[1], -1)
    by_theta = by_theta.reshape(-1, 3, ht.PARAMETERS)
    by_theta[:, :, 3:6] = -np.eye(3)
    columns = ht.blend(by_theta, corners, us[..., None, None])
    if us.shape[1]:
        at_corners = (features @ placed.mT.reshape(-1, 3))[corners]
        columns = np.concatenate([(at_corners[:, 2:] - at_corners[:, :2]).mT, columns], 2)
    return columns.reshape(hand.points.size, -1)
