"""Bundle adjustment: the reprojection errors of many observations, and their sparse Jacobian."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from diffbench.evals.autodiff.complex_step import jacobian
from diffbench.evals.autodiff.driver import Benchmark, Input, Sizes, Workload
from diffbench.evals.autodiff.options import SeededOptions, numbered
from diffbench.evals.autodiff.rotations import rotation
from diffbench.evals.autodiff.validation import Array, Expected, exactly, largest, near

# The cameras, points and observations of ADBench's twenty problems.
_PROBLEMS = [
    (49, 7776, 31_843),
    (21, 11_315, 36_455),
    (161, 48_126, 182_072),
    (372, 47_423, 204_472),
    (257, 65_132, 225_911),
    (539, 65_220, 277_273),
    (93, 61_203, 287_451),
    (88, 64_298, 383_937),
    (810, 88_814, 393_775),
    (1197, 126_327, 563_734),
    (1723, 156_502, 678_718),
    (253, 163_691, 899_155),
    (245, 198_739, 1_091_386),
    (356, 226_730, 1_255_268),
    (1102, 780_462, 4_052_340),
    (1544, 942_409, 4_750_193),
    (1778, 993_923, 5_001_946),
    (1936, 649_673, 5_213_733),
    (4585, 1_324_582, 9_125_125),
    (13_682, 4_456_117, 28_987_644),
]
_Number = Annotated[int, Meta(ge=1, le=len(_PROBLEMS))]


class BaOptions(SeededOptions):
    min: Annotated[_Number | None, Meta(description="The first problem, of 20")] = None
    max: Annotated[_Number | None, Meta(description="The last problem")] = None


def generate(seed: int, n: int, m: int, p: int, rotated: bool) -> Input:
    """A point in front of the camera and off its axis, so that every parameter matters."""
    random = np.random.default_rng(seed)
    signs = random.choice([-1.0, 1.0], 7)
    turn = signs[:3] * random.uniform(0.3, 1.2, 3) if rotated else np.zeros(3)
    centre = random.uniform(-5, 5, 3)
    lens = random.uniform([400, -10, -10, 0.05, 0.002], [800, 10, 10, 0.1, 0.01])
    seen_at = np.append(signs[3:5] * random.uniform(0.3, 0.8, 2), 1) * random.uniform(10, 30)
    camera, point = np.concatenate([turn, centre, lens]), centre + seen_at @ rotation(turn)
    return {
        "n": n,
        "m": m,
        "p": p,
        "cam": camera,
        "x": point,
        "w": random.uniform(0.3, 0.9),
        "feat": _project(camera, point) + signs[5:] * random.uniform([2, 6], [4, 8]),
    }


def _project(camera: Array, point: Array) -> Array:
    seen_at = rotation(camera[:3]) @ (point - camera[3:6])
    flat = seen_at[:2] / seen_at[2]
    distortion = np.polyval([camera[10], camera[9], 1], flat @ flat)
    return np.asarray(flat * distortion * camera[6] + camera[7:9])


def reference(argument: Input) -> tuple[Expected, Expected]:
    """Every observation is the same, so one is enough."""
    n, m, p, w, feature = (argument[key] for key in ("n", "m", "p", "w", "feat"))

    def residuals(z: Array) -> Array:
        return np.append(z[14] * (_project(z[:11], z[11:14]) - feature), 1 - z[14] ** 2)

    parameters = np.concatenate([argument["cam"], argument["x"], [w]])
    errors, slopes = residuals(parameters), jacobian(residuals, parameters)
    objective = {
        "reproj_error": {
            "elements": near(errors[:2], terms=float(largest(feature))),
            "repeated": exactly(p),
        },
        "w_err": {"element": near(errors[2]), "repeated": exactly(p)},
    }
    values = np.append(slopes[:2], slopes[2, 14])
    # Each parameter has its own unit, and so its own scale.
    scales = np.append(np.tile(largest(slopes[:2], 0), 2), abs(values[-1]))
    columns = [*range(11), *range(11 * n, 11 * n + 3), 11 * n + 3 * m]
    return objective, {
        "rows": exactly([*range(0, 30 * 15, 15), 31 * p]),
        "cols": exactly([*columns, *columns, columns[-1] + p - 1]),
        "vals": near(values, scale=scales),
    }


class Ba(Benchmark[BaOptions]):
    name = "ba"
    id = "b805a3db-0c46-4554-b4d3-016c400f14e4"
    options_type = BaOptions
    functions: ClassVar = {
        "objective": "02d8fc9d-0fcd-4dab-a4d2-d5f7e7c057a7",
        "jacobian": "e96c3511-3424-4f9a-8298-127fdfeb86be",
    }
    generator_id = "6e1a714b-c0b1-4162-8de5-0acff13dcbc4"
    generate, reference = generate, reference
    default_sizes: ClassVar = {"min": 1, "max": 14}
    quick_sizes: ClassVar = {"min": 1, "max": 1}

    def sized(self, sizes: Sizes) -> Iterator[Workload]:
        for number in numbered(sizes["min"], self.options.max, sizes["max"]):
            n, m, p = _PROBLEMS[number - 1]
            # GradBench's name for the last problem lacks a digit.
            description = f"ba{number}_n{n}_m{m}_p{2_987_644 if number == 20 else p}"
            yield description, {"seed": self.options.seed, "n": n, "m": m, "p": p, "rotated": True}

    def probes(self) -> Iterator[Workload]:
        # Rodrigues' formula divides by the angle.
        arguments = {"seed": self.options.seed, "n": 3, "m": 7, "p": 40, "rotated": False}
        yield "n3_m7_p40_unrotated", arguments
