"""The cost of a k-means clustering, and its Newton step."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta, field
from scipy.spatial import KDTree

from diffbench.evals.autodiff.driver import Benchmark, Input, Sizes, Workload
from diffbench.evals.autodiff.options import SeededOptions, Size, check_cost, grid
from diffbench.evals.autodiff.validation import Field, near
from diffbench.sdk.errors import BadInput


class KmeansOptions(SeededOptions):
    k: Annotated[list[Size], Meta(description="Clusters")] = field(default_factory=list)
    n: Annotated[list[Size], Meta(description="Points")] = field(default_factory=list)
    d: Annotated[list[Size], Meta(description="Dimensions")] = field(default_factory=list)


def generate(seed: int, k: int, n: int, d: int, moved: bool) -> Input:
    """Each centroid is on one of the last points, or nearer to it than any other centroid is.

    So no cluster is empty, which would make its Hessian zero.
    """
    random = np.random.default_rng(seed)
    points = random.random((n, d))
    centroids = points[-k:]
    if moved:
        gaps, _ = KDTree(centroids).query(centroids, [2])
        centroids = centroids + random.uniform(-0.4, 0.4, (k, d)) * gaps / np.sqrt(d)
    return {"points": points, "centroids": centroids}


def reference(argument: Input) -> tuple[Field, Field]:
    """The Newton step takes each centroid to the mean of its cluster."""
    points, centroids = argument["points"], argument["centroids"]
    distances, owners = KDTree(centroids).query(points)
    sums = np.zeros_like(centroids)
    np.add.at(sums, owners, points)
    means = sums / np.bincount(owners, minlength=len(centroids))[:, None]
    # A tool may expand the square, and then its rounding is that of |point|^2, once for each.
    rounding = np.linalg.norm(np.square(points).sum(1))
    return near(distances @ distances, terms=float(rounding)), near(centroids - means, terms=1)


class Kmeans(Benchmark[KmeansOptions]):
    name = "kmeans"
    id = "f97512ed-a990-4274-a87e-7fe639dc9a50"
    options_type = KmeansOptions
    functions: ClassVar = {
        "cost": "7e206bab-3bfd-4807-a4a5-0c1e3d62b087",
        "dir": "4e568ecf-e181-4570-90c0-e7acff9c98d7",
    }
    generator_id = "16716db6-b2fb-42b2-a22c-832265b1a4d1"
    generate, reference = generate, reference
    default_sizes: ClassVar = {"k": [10, 100, 1000], "n": [1000, 10_000], "d": [8, 16]}
    quick_sizes: ClassVar = {"k": [8, 20], "n": [200], "d": [8]}

    def sized(self, sizes: Sizes) -> Iterator[Workload]:
        if min(sizes["k"]) > max(sizes["n"]):
            raise BadInput(f"{min(sizes['k'])} clusters need more than {max(sizes['n'])} points")
        for k, n, d in grid(sizes["k"], sizes["n"], sizes["d"]):
            if k <= n:
                description = f"k={k},n={n},d={d}"
                check_cost(description, numbers=(k + n) * d, operations=k * n * d)
                yield (
                    description,
                    {"seed": self.options.seed, "k": k, "n": n, "d": d, "moved": False},
                )

    def probes(self) -> Iterator[Workload]:
        # With a centroid on every point, GradBench's k = n has nothing but zeros to return.
        arguments = {"seed": self.options.seed, "k": 100, "n": 100, "d": 8, "moved": True}
        yield "k=100,n=100,d=8,moved", arguments
