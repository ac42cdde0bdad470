"""The log-posterior of a Gaussian mixture with a Wishart prior."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta, field
from scipy.special import logsumexp, multigammaln, softmax

from diffbench.evals.autodiff.driver import Benchmark, Input, Sizes, Workload
from diffbench.evals.autodiff.options import SeededOptions, Size, check_cost, grid
from diffbench.evals.autodiff.validation import Field, largest, near


class GmmOptions(SeededOptions):
    d: Annotated[list[Size], Meta(description="Dimensions")] = field(default_factory=list)
    k: Annotated[list[Size], Meta(description="Components")] = field(default_factory=list)
    n: Annotated[Size | None, Meta(description="Observations")] = None
    m: Annotated[
        int, Meta(ge=0, le=10**6, description="The prior's extra degrees of freedom (default: 0)")
    ] = 0
    gamma: Annotated[
        float, Meta(ge=1e-6, le=1e6, description="The prior's precision (default: 1)")
    ] = 1.0


def generate(seed: int, d: int, k: int, n: int, m: int, gamma: float) -> Input:
    random = np.random.default_rng(seed)
    return {
        "d": d,
        "k": k,
        "n": n,
        "m": m,
        "gamma": gamma,
        "x": random.normal(size=(n, d)),
        "alpha": random.normal(size=k),
        "mu": random.uniform(size=(k, d)),
        "q": random.normal(size=(k, d)),
        "l": random.normal(size=(k, d * (d - 1) // 2)),
    }


def reference(argument: Input) -> tuple[Field, dict[str, Field]]:
    """The gradient comes from the statistics of an EM step: each component's count, sum and
    scatter, with the prior as so many more observations."""
    d, k, n, m, gamma = (argument[key] for key in ("d", "k", "n", "m", "gamma"))
    x, alpha, mu, q = (argument[key] for key in ("x", "alpha", "mu", "q"))
    columns, rows = np.triu_indices(d, 1)
    factors = np.exp(q)[:, :, None] * np.eye(d)
    factors[:, rows, columns] = argument["l"]

    distances = [np.square((x - mu[j]) @ factors[j].T).sum(1) for j in range(k)]
    scores = (alpha + q.sum(1))[:, None] - np.array(distances) / 2
    freedom = d + m + 1
    summands = [
        logsumexp(scores, axis=0).sum(),
        -n * (d / 2 * np.log(2 * np.pi) + logsumexp(alpha)),
        k * (freedom * d * np.log(gamma / np.sqrt(2)) - multigammaln(freedom / 2, d)),
        m * q.sum() - gamma**2 / 2 * np.square(factors).sum(),
    ]

    shares = softmax(scores, axis=0)
    counts = shares.sum(1)
    sums = shares @ x - counts[:, None] * mu
    by_factor = np.empty_like(factors)
    for j, share in enumerate(shares):
        # Most shares are far below rounding, and the denormal ones are slow to multiply.
        members = share > 1e-30
        centred = x[members] - mu[j]
        by_factor[j] = -factors[j] @ (centred.T * share[members] @ centred + gamma**2 * np.eye(d))
    by_component = {
        "mu": (factors.mT @ (factors @ sums[:, :, None]))[:, :, 0],
        "q": counts[:, None] + m + np.einsum("kii,kii->ki", by_factor, factors),
        "l": by_factor[:, rows, columns],
    }
    # A component that owns few observations has a small gradient, most of it the prior's.
    gradient = {key: near(g, scale=largest(g, 1), terms=n) for key, g in by_component.items()}
    gradient["alpha"] = near(counts - n * softmax(alpha), terms=n)
    return near(sum(summands), terms=np.abs(summands).sum()), gradient


class Gmm(Benchmark[GmmOptions]):
    name = "gmm"
    id = "282ae97f-f0ae-4953-af19-2175f6477f3b"
    options_type = GmmOptions
    functions: ClassVar = {
        "objective": "438a4a29-f680-47d0-9c54-a7b8472b3a7f",
        "jacobian": "53a5f260-bce6-47bd-b094-50ac426288e2",
    }
    generator_id = "f42ae50a-86bb-44fb-9e5e-134af3c07bcb"
    generate, reference = generate, reference
    default_sizes: ClassVar = {"d": [2, 10, 20, 32, 64], "k": [5, 10, 25, 50, 100], "n": 1000}
    quick_sizes: ClassVar = {"d": [2, 10], "k": [5], "n": 100}

    def sized(self, sizes: Sizes) -> Iterator[Workload]:
        shared = {"seed": self.options.seed, "m": self.options.m, "gamma": self.options.gamma}
        n = sizes["n"]
        for d, k in grid(sizes["d"], sizes["k"]):
            description = f"{d}_{k}_{n}"
            numbers = n * d + k * (d + 1) * (d + 2) // 2
            check_cost(description, numbers=numbers, held=n * k, operations=k * d * d * (n + d))
            yield description, {**shared, "d": d, "k": k, "n": n}

    def probes(self) -> Iterator[Workload]:
        # Few observations, so that the prior weighs as much as they do.
        arguments = {"seed": self.options.seed, "d": 4, "k": 4, "n": 10, "m": 3, "gamma": 0.6}
        yield "4_4_10,m=3,gamma=0.6", arguments
