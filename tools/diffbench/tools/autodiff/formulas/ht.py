"""Hand tracking: a skinned mesh's distance from observed points."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diffbench.tools.autodiff.arrays import Array, Arrays, Autodiff
from diffbench.tools.autodiff.formulas.rotations import rotate

PARAMETERS = 26
# The last finger ends at bone 20.
LEAST_BONES = 21
# The task takes a smaller global rotation for none.
SMALLEST_ANGLE = 1e-4


class Hand(NamedTuple):
    parents: Array
    base_relatives: Array
    inverse_base_absolutes: Array
    # [4,vertices] and [bones,vertices].
    base_positions: Array
    weights: Array
    # (-1, 1, 1) if the hand is mirrored, and otherwise ones.
    mirror: Array
    # The vertices that each correspondence may name: a triangle's three, or just one.
    corners: Array
    correspondences: Array
    points: Array


def angle_layout(bones: int) -> NDArray[np.int64]:
    """Where theta holds each bone's x and z angle [2,bones]; past its end for one that is fixed."""
    layout = np.full((2, bones), PARAMETERS)
    for finger in range(5):
        bone, first = 2 + 4 * finger, 6 + 4 * finger
        layout[0, bone : bone + 3] = first, first + 2, first + 3
        layout[1, bone] = first + 1
    return layout


def joint_rotations(xp: Arrays, theta: Array, bones: int) -> Array:
    """Rz Rx [bones,4,4]. No bone turns about y."""
    angles = xp.concatenate([theta, xp.zeros(1)])[angle_layout(bones)]
    (cx, cz), (sx, sz) = xp.cos(angles), xp.sin(angles)
    zero, one = xp.zeros(bones), xp.ones(bones)
    rows = [
        [cz, -sz * cx, sz * sx, zero],
        [sz, cz * cx, -cz * sx, zero],
        [zero, sx, cx, zero],
        [zero, zero, zero, one],
    ]
    return xp.stack([entry for row in rows for entry in row], 1).reshape(bones, 4, 4)


def chain(xp: Arrays, relatives: Array, parents: Array) -> Array:
    """Each bone's product of transforms from the root. Every round doubles how far it reaches."""
    # The root's parent is -1, which finds this identity, whose parent is itself.
    products = xp.concatenate([relatives, xp.eye(4)[None]])
    ancestors = xp.concatenate([parents, parents[:1]])
    for _ in range(len(parents).bit_length()):
        products, ancestors = products[ancestors] @ products, ancestors[ancestors]
    return products[:-1]


def global_rotation(xp: Arrays, theta: Array) -> Array:
    r = theta[:3]
    r = xp.where((r * r).sum() < SMALLEST_ANGLE**2, 0.0, r)
    return xp.stack(rotate(xp, list(r), list(xp.eye(3))))


def skinning_features(hand: Hand) -> Array:
    """Weight times position [4 bones,vertices], in which the blend is one matrix product."""
    return (hand.weights[:, None] * hand.base_positions).reshape(-1, hand.weights.shape[1])


def vertices(xp: Arrays, theta: Array, hand: Hand) -> Array:
    relatives = hand.base_relatives @ joint_rotations(xp, theta, len(hand.parents))
    bones = chain(xp, relatives, hand.parents) @ hand.inverse_base_absolutes
    placed = (global_rotation(xp, theta) * hand.mirror) @ bones[:, :3]
    # With the pose on the left, all of its tangents stack into one matrix product.
    return (xp.moveaxis(placed, 0, 1).reshape(3, -1) @ skinning_features(hand)).T + theta[3:6]


def blend(at_vertices: Array, corners: Array, us: Array) -> Array:
    """From [vertices,...] to [count,...], where `us` has an axis for each of those."""
    if corners.shape[1] == 1:
        return at_vertices[corners[:, 0]]
    first, second, third = (at_vertices[corners[:, i]] for i in range(3))
    return third + us[:, 0] * (first - third) + us[:, 1] * (second - third)


def objective(xp: Arrays, theta: Array, us: Array, *arrays: Array) -> Array:
    hand = Hand(*arrays)
    model = blend(vertices(xp, theta, hand), hand.corners[hand.correspondences], us[..., None])
    return (hand.points - model).reshape(-1)


def jacobian(xp: Autodiff, theta: Array, us: Array, *arrays: Array) -> Array:
    hand = Hand(*arrays)
    by_theta = xp.jacobian(lambda x: objective(xp, x, us, *hand), theta)
    if not us.shape[1]:
        return by_theta
    # A point depends on no `us` but its own, so moving all of them at once yields a whole column.
    by_us = xp.jacobian(lambda shift: objective(xp, theta, us + shift, *hand), xp.zeros(2))
    return xp.concatenate([by_us, by_theta], 1)
