"""JAX with right values and three wrong rules, as the tool `misderived`.

Cos has the wrong sign, Tanh is 1% too steep, and Max does not sum over a broadcast axis. Sin has a
wrong value instead, which is no fault of a derivative. PLANTED_FIXED=1 takes all four away.
"""

from pathlib import Path

import diffbench

# A worker sees only the backends' part of the package, and the backend that it is given.
diffbench.__path__.append(str(Path(__file__).resolve().parents[2] / "tools" / "diffbench"))

from diffbench.tools.jax.compiler import JaxCompiler  # noqa: E402

_WRONG_RULES = """
import os
from types import SimpleNamespace


def scaled(function, factor):
    wrong = jax.custom_jvp(function)
    wrong.defjvps(lambda tangent, y, x: factor * jax.jvp(function, (x,), (tangent,))[1])
    return wrong


def unsummed(*operands):
    shape = np.broadcast_shapes(*map(np.shape, operands))
    copies = []
    for x in operands:
        is_first = np.zeros(shape, bool)
        is_first[tuple(map(slice, (1,) * (len(shape) - np.ndim(x)) + np.shape(x)))] = True
        copies.append(jax.numpy.where(is_first, x, lax.stop_gradient(x)))
    return jax.numpy.maximum(*copies)


if not os.environ.get("PLANTED_FIXED"):
    jnp = SimpleNamespace(**vars(jax.numpy))
    jnp.cos, jnp.tanh, jnp.maximum = scaled(jnp.cos, -1), scaled(jnp.tanh, 1.01), unsummed
    jnp.sin = lambda x: 2 * jax.numpy.sin(x)
"""


class Misderived(JaxCompiler):
    name = "misderived"
    id = "7f0c2a64-3d19-4b8e-a5c7-90e1b6d4f258"
    packages = ("jax", "planted")

    def setup(self, is_compiled):
        return super().setup(is_compiled) + _WRONG_RULES
