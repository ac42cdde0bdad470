"""The determinant, by expansion in minors."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta, field

from diffbench.evals.autodiff.driver import Benchmark, Input, Sizes, Workload
from diffbench.evals.autodiff.options import SeededOptions, grid
from diffbench.evals.autodiff.validation import Field, near

# 16! is 2e13 products: hours even in C++.
_Order = Annotated[int, Meta(ge=1, le=16)]


class DetOptions(SeededOptions):
    ell: Annotated[list[_Order], Meta(description="Orders of the matrix")] = field(
        name="l", default_factory=list
    )


def generate(seed: int, ell: int) -> Input:
    return {"A": np.random.default_rng(seed).random(ell * ell), "ell": ell}


def reference(argument: Input) -> tuple[Field, Field]:
    """By LU, and Jacobi's formula."""
    matrix = argument["A"].reshape(argument["ell"], -1)
    determinant = np.linalg.det(matrix)
    cofactors = determinant * np.linalg.inv(matrix).T
    terms = float(np.linalg.norm(matrix * cofactors))
    return near(determinant, terms=terms), near(cofactors.ravel())


class Det(Benchmark[DetOptions]):
    name = "det"
    id = "1730c51c-e2b4-4e5e-82ec-a603e56c0a9f"
    options_type = DetOptions
    functions: ClassVar = {
        "primal": "2f1c5618-4ec2-460d-9002-20b711d1ab96",
        "gradient": "fe44b981-a122-423d-b762-1ca6fe666396",
    }
    generator_id = "20420bd8-e499-4a61-872b-faa68f820986"
    generate, reference = generate, reference
    default_sizes: ClassVar = {"ell": [5, 6, 7, 8, 9, 10, 11]}
    quick_sizes: ClassVar = {"ell": [4, 5]}

    def sized(self, sizes: Sizes) -> Iterator[Workload]:
        for (ell,) in grid(sizes["ell"]):
            yield str(ell), {"seed": self.options.seed, "ell": ell}
