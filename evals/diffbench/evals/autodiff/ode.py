"""A chain of linear differential equations, solved by the classic Runge-Kutta method."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta, field

from diffbench.evals.autodiff.driver import Benchmark, Input, Sizes, Workload
from diffbench.evals.autodiff.options import SeededOptions, Size, check_cost, grid
from diffbench.evals.autodiff.validation import Array, Field, near

# Entry i is at most 2^(i+1) / (i+1)!, which from here on is zero in float64.
_REACH = 256
# With its share of this, an entry may be off by 1e-30, so that a tool may underflow in float32.
_UNDERFLOW = 1e-24


class OdeOptions(SeededOptions):
    n: Annotated[list[Size], Meta(description="Equations")] = field(default_factory=list)
    s: Annotated[list[Size], Meta(description="Steps")] = field(default_factory=list)


def generate(seed: int, n: int, s: int) -> Input:
    return {"x": np.random.default_rng(seed).random(n), "s": s}


def _growth(steps: int) -> Array:
    """The first coefficients of P(2z / steps) ^ steps, P being exp's Taylor polynomial to z^4."""
    step = (2 / steps) ** np.arange(5) / [1, 1, 2, 6, 24]
    power: Array = np.eye(1, _REACH + 1)[0]
    for bit in f"{steps:b}":
        power = np.convolve(np.convolve(power, power), step if bit == "1" else [1])[: _REACH + 1]
    return power


def reference(argument: Input) -> tuple[Field, Field]:
    """In closed form. With a constant 1 put before y, the system is y' = Ny, where N shifts y by
    one place and scales it by x, and a Runge-Kutta step multiplies y by P(hN). So y_i is
    x_0 ... x_i times one coefficient, and is linear in each of those."""
    x = argument["x"]
    y = np.zeros_like(x)
    y[:_REACH] = np.cumprod(x[:_REACH]) * _growth(argument["s"])[1 : len(x) + 1]
    gradient = y[-1] / x
    # No sum cancels, so each entry is its own scale.
    return near(y, scale=y), near(gradient, scale=gradient, terms=_UNDERFLOW)


class Ode(Benchmark[OdeOptions]):
    name = "ode"
    id = "c45a082a-dd8a-4b9f-9de6-993a2df3afd5"
    options_type = OdeOptions
    functions: ClassVar = {
        "primal": "2675ded4-19c5-4076-af57-97ac3d5267a4",
        "gradient": "e42d8d1b-deaf-40f1-b3ea-a23b8c13e799",
    }
    generator_id = "930ddf6e-e823-4797-81ff-e683a08377c1"
    generate, reference = generate, reference
    default_sizes: ClassVar = {"n": [1000, 10_000, 100_000], "s": [1, 10, 100]}
    quick_sizes: ClassVar = {"n": [1000], "s": [10]}

    def sized(self, sizes: Sizes) -> Iterator[Workload]:
        for n, s in grid(sizes["n"], sizes["s"]):
            yield self._workload(n, s)

    def probes(self) -> Iterator[Workload]:
        # s steps reach only 4s entries, so the gradient is zero at each of GradBench's sizes.
        # The method is exact at the first of these, good to 1e-7 at the second, and far from the
        # exact solution at the third.
        for n, s in [(4, 1), (6, 100), (10, 3)]:
            yield self._workload(n, s)

    def _workload(self, n: int, s: int) -> Workload:
        description = f"n={n},s={s}"
        check_cost(description, numbers=n, operations=n * s)
        return description, {"seed": self.options.seed, "n": n, "s": s}
