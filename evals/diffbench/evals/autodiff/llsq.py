"""The squared error of a polynomial that is fitted to the sign function."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta, field

from diffbench.evals.autodiff.driver import Benchmark, Input, Sizes, Workload
from diffbench.evals.autodiff.options import SeededOptions, Size, check_cost, grid
from diffbench.evals.autodiff.validation import Field, near


class LlsqOptions(SeededOptions):
    n: Annotated[list[Annotated[int, Meta(ge=2)]], Meta(description="Sample points")] = field(
        default_factory=list
    )
    m: Annotated[list[Size], Meta(description="Coefficients")] = field(default_factory=list)


def generate(seed: int, n: int, m: int) -> Input:
    return {"x": np.random.default_rng(seed).random(m), "n": n}


def reference(argument: Input) -> tuple[Field, Field]:
    """By the normal equations, whose matrix holds the sums of the powers of t.

    The points are symmetric about zero, so the positive ones give every sum.
    """
    x, n = argument["x"], argument["n"]
    positive = np.arange(n - 1, 0, -2) / (n - 1)
    sums, powers = np.empty(2 * len(x) - 1), np.ones_like(positive)
    for exponent in range(len(sums)):
        sums[exponent] = 2 * powers.sum()
        powers *= positive
    odd = np.arange(len(sums)) % 2 == 1
    signed, plain = np.where(odd, sums, 0)[: len(x)], np.where(odd, 0, sums)
    plain[0] = n
    gradient = np.correlate(plain, x) - signed
    return near((x @ (gradient - signed) + sums[0]) / 2, terms=n), near(gradient, terms=n)


class Llsq(Benchmark[LlsqOptions]):
    name = "llsq"
    id = "7ec24d87-7529-411f-968b-48454703c57f"
    options_type = LlsqOptions
    functions: ClassVar = {
        "primal": "4bd70588-c098-4ff5-a5a1-295fee8dfe32",
        "gradient": "f9e9194a-e7e8-41d5-ba77-df90de65fc95",
    }
    generator_id = "028e119e-8748-40f7-aac6-dc43ef03361d"
    generate, reference = generate, reference
    # The last two are not powers of two, in GradBench either.
    default_sizes: ClassVar = {"n": [*(16 << i for i in range(9)), 8196, 16_392], "m": [128]}
    quick_sizes: ClassVar = {"n": [16, 128], "m": [32]}

    def sized(self, sizes: Sizes) -> Iterator[Workload]:
        for n, m in grid(sizes["n"], sizes["m"]):
            yield self._workload(n, m)

    def probes(self) -> Iterator[Workload]:
        # The middle point must be 0. Multiplying by a rounded 2 / (n - 1) misses it at 99, and
        # doing so in a fused multiply-add misses it at 301.
        for n in (99, 301):
            yield self._workload(n, 8)

    def _workload(self, n: int, m: int) -> Workload:
        description = f"n={n},m={m}"
        check_cost(description, numbers=m, held=n, operations=(n + m) * m)
        return description, {"seed": self.options.seed, "n": n, "m": m}
