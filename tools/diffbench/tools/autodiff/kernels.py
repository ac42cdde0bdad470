"""Each module's functions, for any array library.

A kernel takes the library, then its task's arrays, and then its sizes by keyword.
"""

from functools import partial
from itertools import product
from typing import get_args

from diffbench.tools.autodiff.arrays import Array, Arrays, Autodiff, Function, Mode
from diffbench.tools.autodiff.formulas import ba, det, gmm, ht, kmeans, llsq, lse, lstm, nested, ode

# By module, and then by function.
Kernels = dict[str, dict[str, Function]]


def _square(xp: Arrays, x: Array) -> Array:
    return x * x


def _double(xp: Autodiff, x: Array) -> Array:
    return xp.gradient(partial(_square, xp), x)[0]


def _last_of_ode(xp: Arrays, x: Array, *, s: int) -> Array:
    return ode.primal(xp, x, s=s)[-1]


def _gradient(value: Function, count: int = 1) -> Function:
    """The kernel that differentiates `value` by its first `count` arrays."""

    def kernel(xp: Autodiff, *arrays: Array, **sizes: int) -> Array:
        found = xp.gradient(lambda *xs: value(xp, *xs, *arrays[count:], **sizes), *arrays[:count])
        return found if count > 1 else found[0]

    return kernel


def _in_every_mode(kernel: Function) -> dict[str, Function]:
    modes = product(get_args(Mode), repeat=2)
    return {outer + inner: partial(kernel, outer=outer, inner=inner) for outer, inner in modes}


VALUES: Kernels = {
    "hello": {"square": _square},
    "gmm": {"objective": gmm.objective},
    "ba": {"objective": ba.objective},
    "ht": {"objective": ht.objective},
    "lstm": {"objective": lstm.objective},
    "kmeans": {"cost": kmeans.cost},
    "det": {"primal": det.primal},
    "llsq": {"primal": llsq.primal},
    "lse": {"primal": lse.log_sum_exp},
    "ode": {"primal": ode.primal},
}

AUTOMATIC_DERIVATIVES: Kernels = {
    "hello": {"double": _double},
    "gmm": {"jacobian": _gradient(gmm.objective, 4)},
    "ba": {"jacobian": ba.jacobian},
    "ht": {"jacobian": ht.jacobian},
    "lstm": {"jacobian": _gradient(lstm.objective, 2)},
    "kmeans": {"dir": kmeans.direction},
    "det": {"gradient": _gradient(det.primal)},
    "llsq": {"gradient": _gradient(llsq.primal)},
    "lse": {"gradient": _gradient(lse.log_sum_exp)},
    "ode": {"gradient": _gradient(_last_of_ode)},
    "particle": _in_every_mode(nested.particle),
    "saddle": _in_every_mode(nested.saddle),
}
