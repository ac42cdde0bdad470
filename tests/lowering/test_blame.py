"""Whose fault an exception in a library's call is. A stand-in for JAX raises them."""

import re

import numpy as np
import pytest

from backends.conftest import parse
from diffbench.backends.job import Job, StageFailed
from diffbench.tools.jax.compiler import JaxCompiler

MODEL = parse("g (float[2] x) => (float[1] y) { y = ReduceSum(x) }").SerializeToString()


@pytest.mark.parametrize(
    ("library", "is_refusal"),
    [
        ("pass", True),
        ("jnp.sum = lambda x, axis: x", True),
        ("del jnp", True),
        ("def rule(x, **_): raise ValueError('ragged axes are unsupported')\njnp.sum = rule", True),
        ("jnp.sum = lambda x, **_: (lambda: x)(out_sharding=None)", False),
        ("jnp.sum = lambda x, **_: jnp.moved_away", False),
        ("jnp.sum = lambda x, **_: buf0", False),
        ("jnp.sum = lambda x, **_: compile('buf0 = ', 'kernel', 'exec')", False),
        ("jnp.sum = lambda x, **_: None * 2", False),
    ],
)
def test_a_slip_inside_the_library_is_no_refusal(library, is_refusal):
    class StandIn(JaxCompiler):
        def setup(self, is_compiled):
            return f"jnp = type(np)('jnp')\ntensor = compiled = lambda x: x\n{library}\n"

        def start(self, is_compiled):
            pass

    compiler, job = StandIn("cpu"), Job(MODEL, "", {"mode": "eager"})
    with pytest.raises(StageFailed) as caught:
        compiler.build(job)({"x": np.ones(2, np.float32)})
    error = caught.value.error
    message = f"{type(error).__name__}: {error}"
    assert bool(re.search(compiler.refusal_pattern(), message)) == is_refusal
    assert compiler.node(error, job) == "y"
