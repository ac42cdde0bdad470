"""Turns each module's input into a kernel's arguments, and its result into the eval's output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from diffbench.sdk.tool import ToolFailure
from diffbench.sdk.verdicts import Verdict
from diffbench.tools.autodiff.fields import Fields, malformed
from diffbench.tools.autodiff.formulas import ba, ht, nested

# Each size multiplies the work by that size, and a kernel cannot be interrupted: 13 takes minutes.
MAX_ELL = 13
# The leading entries of each CSR array that ba's output shows.
_SHOWN = 30


def _as_it_is(result: NDArray[Any]) -> object:
    return result if result.ndim else result.item()


@dataclass(frozen=True)
class Task:
    # Data, whose values a compiler never sees.
    arrays: Sequence[NDArray[Any]]
    # Counts that fix the shape of the computation.
    sizes: Mapping[str, int] = field(default_factory=dict)
    # From the kernel's results, as NumPy arrays.
    output: Callable[..., object] = _as_it_is


def _require_memory(numbers: int) -> None:
    """For a small input that names a vast computation, which would get the process killed."""
    needed, total = 8 * numbers, psutil.virtual_memory().total
    if needed > total:
        message = f"this needs about {needed / 1e9:.0f} GB, and the machine has {total / 1e9:.0f}"
        raise ToolFailure(Verdict.ERROR, message, stage="input")


def _hello(fields: Fields) -> Task:
    return Task([Fields({"x": fields.argument}).floats("x")])


def _gmm(fields: Fields) -> Task:
    d, k, n = map(fields.count, "dkn")
    below = d * (d - 1) // 2
    shapes = {"alpha": [k], "mu": [k, d], "q": [k, d], "l": [k, below], "x": [n, d]}
    arrays = [fields.floats(name, *shape) for name, shape in shapes.items()]
    _require_memory(3 * n * k * d)
    layout = np.full((d, d), d + below)
    np.fill_diagonal(layout, range(d))
    # Filling the transpose row by row fills the lower triangle column by column.
    layout.T[np.triu_indices(d, 1)] = d + np.arange(below)

    def output(*results: NDArray[Any]) -> object:
        return (
            _as_it_is(*results) if len(results) == 1 else dict(zip(shapes, results, strict=False))
        )

    return Task([*arrays, fields.floats("m"), fields.floats("gamma"), layout], output=output)


def _ba(fields: Fields) -> Task:
    # The bounds keep every offset and column of the Jacobian within int32.
    n, m, p = (fields.count(name, most=2**26) for name in "nmp")
    _require_memory(ba.CAMERA * n + ba.POINT * m + 100 * p)
    observations = np.arange(p, dtype=np.int32)
    scene = ba.Scene(
        cameras=np.tile(fields.floats("cam", ba.CAMERA)[:, None], n),
        points=np.tile(fields.floats("x", ba.POINT)[:, None], m),
        camera_of=observations % n,
        point_of=observations % m,
        weights=np.full(p, fields.floats("w")),
        features=np.tile(fields.floats("feat", 2), (p, 1)),
    )
    return Task(scene, output=_ba_summary)


def _ba_summary(*results: NDArray[Any]) -> object:
    if len(results) == 2:
        reprojections, weight_errors = results
        return {
            "reproj_error": {"elements": reprojections[0], "repeated": len(reprojections)},
            "w_err": {"element": weight_errors[0].item(), "repeated": len(weight_errors)},
        }
    rows, cols, vals = (np.append(array[:_SHOWN], array[-1]) for array in results)
    return {"rows": rows.astype(np.int64), "cols": cols.astype(np.int64), "vals": vals}


def _ht(fields: Fields) -> Task:
    bones = fields.count("data.model.bone_count", ht.LEAST_BONES)
    parents = fields.indices("data.model.parents", range(-1, bones), bones)
    if (parents >= np.arange(bones)).any():
        raise malformed("data.model.parents must put each bone after its parent")
    positions = fields.floats("data.model.base_positions", "V", 4)
    points = fields.floats("data.points", "N", 3)
    if np.size(fields.get("us")):
        us = fields.floats("us", "N", 2)
        corners = fields.indices("data.model.triangles", range(len(positions)), "T", 3)
    else:
        us, corners = np.zeros((len(points), 0)), np.arange(len(positions))[:, None]
    hand = ht.Hand(
        parents=parents,
        base_relatives=fields.floats("data.model.base_relatives", bones, 4, 4),
        inverse_base_absolutes=fields.floats("data.model.inverse_base_absolutes", bones, 4, 4),
        base_positions=positions.T.copy(),
        weights=fields.floats("data.model.weights", "V", bones).T.copy(),
        mirror=np.array([-1.0 if fields.flag("data.model.is_mirrored") else 1.0, 1.0, 1.0]),
        corners=corners,
        correspondences=fields.indices("data.correspondences", range(len(corners)), "N"),
        points=points,
    )
    return Task([fields.floats("theta", ht.PARAMETERS), us, *hand])


def _lstm(fields: Fields) -> Task:
    state, sequence = fields.floats("state", "2l", "b"), fields.floats("sequence", "c", "b")
    rows, b = state.shape
    if rows % 2 or len(sequence) < 2:
        raise malformed("state needs two rows for each layer, and sequence at least two rows")
    main, extra = fields.floats("main_params", rows, 4 * b), fields.floats("extra_params", 3, b)

    def output(*results: NDArray[Any]) -> object:
        return _as_it_is(*results) if len(results) == 1 else np.concatenate(results, axis=None)

    return Task([main, extra, state, sequence], output=output)


def _kmeans(fields: Fields) -> Task:
    return Task([fields.floats("centroids", "k", "d"), fields.floats("points", "n", "d")])


def _det(fields: Fields) -> Task:
    ell = fields.count("ell", most=MAX_ELL)
    return Task([fields.floats("A", ell * ell)], {"ell": ell})


def _llsq(fields: Fields) -> Task:
    x, n = fields.floats("x", "m"), fields.count("n", 2)
    _require_memory(3 * n * len(x))
    return Task([x, np.array(n - 1.0)], {"n": n})


def _lse(fields: Fields) -> Task:
    return Task([fields.floats("x", "n")])


def _ode(fields: Fields) -> Task:
    x, s = fields.floats("x", "n"), fields.count("s")
    _require_memory((s + 30) * len(x))
    return Task([x], {"s": s})


def _optimum(result: NDArray[Any]) -> object:
    if np.isnan(result).any():
        message = f"the descent met NaN, or a loop did not end in {nested.MAX_STEPS} steps"
        raise ToolFailure(Verdict.ERROR, message)
    return _as_it_is(result)


def _particle(fields: Fields) -> Task:
    return Task([fields.floats("w")], output=_optimum)


def _saddle(fields: Fields) -> Task:
    return Task([fields.floats("start", 2)], output=_optimum)


TASKS: dict[str, Callable[[Fields], Task]] = {
    "hello": _hello,
    "gmm": _gmm,
    "ba": _ba,
    "ht": _ht,
    "lstm": _lstm,
    "kmeans": _kmeans,
    "det": _det,
    "llsq": _llsq,
    "lse": _lse,
    "ode": _ode,
    "particle": _particle,
    "saddle": _saddle,
}
