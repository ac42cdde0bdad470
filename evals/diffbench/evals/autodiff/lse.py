"""Log-sum-exp of a long vector."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta, field

from diffbench.evals.autodiff.driver import Benchmark, Input, Sizes, Workload
from diffbench.evals.autodiff.options import SeededOptions, Size, check_cost, grid
from diffbench.evals.autodiff.validation import Field, near
from diffbench.sdk.errors import BadInput

# Rounding an entry of this size to float64 moves the gradient by 1e-10.
_Bound = Annotated[float, Meta(ge=-1e6, le=1e6)]


class LseOptions(SeededOptions):
    n: Annotated[list[Size], Meta(description="Lengths of x")] = field(default_factory=list)
    min: Annotated[_Bound, Meta(description="Lower bound of x (default: 0)")] = 0.0
    max: Annotated[_Bound, Meta(description="Upper bound of x (default: 1)")] = 1.0


def generate(seed: int, n: int, low: float, high: float) -> Input:
    return {"x": np.random.default_rng(seed).uniform(low, high, n)}


def reference(argument: Input) -> tuple[Field, Field]:
    """The gradient is the softmax. SciPy's two functions take four times as long as this pass."""
    peak = argument["x"].max()
    shares = argument["x"] - peak
    total = np.exp(shares, out=shares).sum()
    shares /= total
    return near(peak + np.log(total), terms=abs(peak)), near(shares)


class Lse(Benchmark[LseOptions]):
    name = "lse"
    id = "ac936979-5119-4f32-a7c2-7fcb2c1c63d7"
    options_type = LseOptions
    functions: ClassVar = {
        "primal": "e9931cab-acc0-456b-9eb6-739ef0dd26ec",
        "gradient": "102da4f0-9837-44d2-9ee3-c783cfe0555e",
    }
    generator_id = "894aba98-f580-402f-9b20-678dd26f0aa6"
    generate, reference = generate, reference
    default_sizes: ClassVar = {"n": [2500 << doublings for doublings in range(10)]}
    quick_sizes: ClassVar = {"n": [2500, 20_000]}

    def sized(self, sizes: Sizes) -> Iterator[Workload]:
        seed, low, high = self.options.seed, self.options.min, self.options.max
        if low > high:
            raise BadInput(f"--min {low:g} is above --max {high:g}")
        for (n,) in grid(sizes["n"]):
            check_cost(f"n={n}", numbers=n)
            yield f"n={n}", {"seed": seed, "n": n, "low": low, "high": high}

    def probes(self) -> Iterator[Workload]:
        # exp overflows from 710, unless the maximum is taken out first.
        arguments = {"seed": self.options.seed, "n": 100, "low": 720.0, "high": 725.0}
        yield "n=100,min=720,max=725", arguments
