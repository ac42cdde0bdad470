"""Hand tracking: how far observed points lie from a posed, skinned hand."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta
from scipy.sparse import csr_array

from diffbench.evals.autodiff import hand
from diffbench.evals.autodiff.complex_step import jacobian
from diffbench.evals.autodiff.driver import Benchmark, Input, Sizes, Workload
from diffbench.evals.autodiff.options import SeededOptions, numbered
from diffbench.evals.autodiff.rotations import rotation
from diffbench.evals.autodiff.validation import Array, Field, largest, near

# The observed points of ADBench's twelve problems, and the vertices of its two models.
_POINTS = [100, 192, 200, 400, 800, 1600, 3200, 6400, 12_800, 25_600, 51_200, 100_000]
_VERTICES = {"small": 544, "big": 10_000}
_Number = Annotated[int, Meta(ge=1, le=len(_POINTS))]


class HtOptions(SeededOptions):
    min: Annotated[_Number | None, Meta(description="The first problem, of 12")] = None
    max: Annotated[_Number | None, Meta(description="The last problem")] = None
    model: Annotated[
        Literal["small", "big"] | None, Meta(description="A hand of 544 or of 10,000 vertices")
    ] = None
    variant: Annotated[
        Literal["complicated", "simple"],
        Meta(description="Match points to triangles or to vertices (default: complicated)"),
    ] = "complicated"
    mirrored: Annotated[bool, Meta(description="Mirror the hand")] = False


def generate(
    seed: int, vertices: int, points: int, simple: bool, mirrored: bool, wrist_only: bool = False
) -> Input:
    """The points are those of a pose near `theta`, with a sensor's noise."""
    random = np.random.default_rng(seed)
    model = hand.model(random, vertices, mirrored)
    turn = random.choice([-1, 1], 3) * random.uniform(0.3, 1.2, 3)
    theta = np.concatenate([turn, random.uniform(-0.5, 0.5, 3), random.uniform(-1, 1, 20)])
    places = vertices if simple else hand.TRIANGLES
    matches = random.integers(places // model["bone_count"] if wrist_only else places, size=points)
    us: list[float] | Array = [] if simple else random.uniform(0, 0.5, (points, 2))
    data = {"model": model, "correspondences": matches}
    argument = {"theta": theta, "us": us, "data": data}
    seen = _surface(argument) @ _pose(model, theta + random.normal(0, 0.05, 26))
    data["points"] = seen + random.normal(0, 0.002, seen.shape)
    return argument


def _pose(model: Input, theta: Array) -> Array:
    """Where each vertex is. The generator stays clear of the global rotation's dead zone."""
    angles = np.zeros((2, model["bone_count"], 3), theta.dtype)
    about_z, about_x = angles[0, :, 2], angles[1, :, 0]
    about_x[2::4], about_z[2::4], about_x[3::4], about_x[4::4] = theta[6:].reshape(5, 4).T
    relatives = model["base_relatives"].astype(theta.dtype)
    relatives[:, :, :3] = relatives[:, :, :3] @ np.matmul(*rotation(angles))
    bones = hand.chain(model["parents"], relatives) @ model["inverse_base_absolutes"]
    mirror = [-1 if model["is_mirrored"] else 1, 1, 1]
    bones = rotation(theta[:3]) * mirror @ bones[:, :3]
    blended = (model["weights"] @ bones.reshape(-1, 12)).reshape(-1, 3, 4)
    return np.asarray(np.einsum("vij,vj->vi", blended, model["base_positions"]) + theta[3:6])


def _surface(argument: Input) -> csr_array:
    """The matrix that turns the hand's vertices into the model's points."""
    model, matches = argument["data"]["model"], argument["data"]["correspondences"]
    if len(us := argument["us"]):
        corners, shares = model["triangles"][matches], np.column_stack([us, 1 - us.sum(1)])
    else:
        corners, shares = matches[:, None], np.ones((len(matches), 1))
    starts = np.arange(len(matches) + 1) * corners.shape[1]
    shape = len(matches), len(model["weights"])
    return csr_array((shares.ravel(), corners.ravel(), starts), shape)


def reference(argument: Input) -> tuple[Field, Field]:
    """Points are linear in the vertices, so only those need a complex step."""
    theta, data = argument["theta"], argument["data"]
    model, surface = data["model"], _surface(argument)
    vertices = _pose(model, theta)
    moves = jacobian(lambda angles: -_pose(model, angles), theta)
    slopes = (surface @ moves.reshape(len(vertices), -1)).reshape(-1, len(theta))
    if len(argument["us"]):
        corners = vertices[model["triangles"][data["correspondences"]]]
        slopes = np.hstack([(corners[:, 2:] - corners[:, :2]).mT.reshape(-1, 2), slopes])
    errors = near((data["points"] - surface @ vertices).ravel(), terms=float(largest(vertices)))
    # A fingertip's angle moves points a fiftieth as far as the translation does.
    return errors, near(slopes, scale=largest(slopes, 0))


class Ht(Benchmark[HtOptions]):
    name = "ht"
    id = "cc35b2d2-5a7a-4506-bd10-c3c3a78c3dc0"
    options_type = HtOptions
    functions: ClassVar = {
        "objective": "dfa4c170-7e39-4f75-bc13-4b27b5f4c88d",
        "jacobian": "dd389c09-a535-4451-b53f-6f07e6adb7a5",
    }
    generator_id = "360eecd5-8be2-4a28-9b01-d9b3035d3414"
    generate, reference = generate, reference
    default_sizes: ClassVar = {"min": 1, "max": 12, "model": "big"}
    quick_sizes: ClassVar = {"min": 1, "max": 1, "model": "small"}

    def sized(self, sizes: Sizes) -> Iterator[Workload]:
        options = self.options
        shared = {
            "seed": options.seed,
            "vertices": _VERTICES[sizes["model"]],
            "simple": options.variant == "simple",
            "mirrored": options.mirrored,
        }
        for number in numbered(sizes["min"], options.max, sizes["max"]):
            points = _POINTS[number - 1]
            yield f"hand{number}_t26_c{points}", {**shared, "points": points}

    def probes(self) -> Iterator[Workload]:
        small = {"seed": self.options.seed, "vertices": _VERTICES["small"], "points": 50}
        yield "t26_c50_simple", {**small, "simple": True, "mirrored": False}
        # GradBench's `manual` gets the finger columns of a mirrored hand wrong. They are zero at
        # the wrist, so it passes here, and only --mirrored shows the fault.
        yield "t26_c50_mirrored", {**small, "simple": False, "mirrored": True, "wrist_only": True}
