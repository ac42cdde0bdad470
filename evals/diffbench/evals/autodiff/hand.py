"""A made-up hand with the skeleton and the dimensions of ADBench's."""

from typing import Any

import numpy as np

from diffbench.evals.autodiff.rotations import rotation
from diffbench.evals.autodiff.validation import Array

TRIANGLES = 1084
_FINGERS = ("thumb", "index", "middle", "ring", "pinky")
_NAMES = ["wrist", *(f"{finger}{joint}" for finger in _FINGERS for joint in range(1, 5)), "forearm"]
# Each finger's first bone hangs from the wrist, and so does the forearm.
_PARENTS = np.array([-1, *(0 if bone % 4 == 1 else bone - 1 for bone in range(1, 22))])
# In metres, along each bone's own y axis. The last is the forearm's.
_LENGTHS = np.array([0.02, *[0.07, 0.04, 0.03, 0.02] * 5, 0.25])


def chain(parents: Array, relatives: Array) -> Array:
    """Each bone's transform from the root. A parent comes before its children."""
    absolutes = relatives.copy()
    for bone, parent in enumerate(parents):
        if parent >= 0:
            absolutes[bone] = absolutes[parent] @ relatives[bone]
    return absolutes


def model(random: np.random.Generator, vertices: int, mirrored: bool) -> dict[str, Any]:
    bones = len(_NAMES)
    turns = random.normal(0, 0.1, (bones, 3))
    # The fingers fan out, and the forearm points back.
    turns[1::4, 2] += [0.9, 0.3, 0, -0.25, -0.5, np.pi]
    relatives = np.tile(np.eye(4), (bones, 1, 1))
    relatives[:, :3, :3] = rotation(turns)
    relatives[:, :3, 3] = random.normal(0, 0.003, (bones, 3))
    relatives[1:, 1, 3] += _LENGTHS[_PARENTS[1:]]
    absolutes = chain(_PARENTS, relatives)

    # The skin is a tube round each bone. Towards the joint, a vertex follows the parent too.
    owners = np.arange(vertices) * bones // vertices
    along, around = random.random(vertices), random.uniform(0, 2 * np.pi, vertices)
    tube = [0.01 * np.cos(around), along * _LENGTHS[owners], 0.01 * np.sin(around), along**0]
    inherited = ((1 - along) / 2)[:, None]
    own, parents = np.eye(bones)[owners], np.eye(bones)[np.maximum(_PARENTS, 0)[owners]]

    # Vertices are in order of their bones, so a triangle joins near ones.
    strides = random.integers(1, 6, (TRIANGLES, 3)).cumsum(1)
    starts = np.linspace(-1, vertices - 16, TRIANGLES).astype(np.int64)
    return {
        "bone_count": bones,
        "bone_names": _NAMES,
        "parents": _PARENTS,
        "base_relatives": relatives,
        "inverse_base_absolutes": np.linalg.inv(absolutes),
        "base_positions": np.einsum("vij,jv->vi", absolutes[owners], tube),
        "weights": own * (1 - inherited) + parents * inherited,
        "triangles": starts[:, None] + strides,
        "is_mirrored": mirrored,
    }
