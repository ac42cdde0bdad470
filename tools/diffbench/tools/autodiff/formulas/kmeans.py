"""The cost of a clustering."""

from diffbench.tools.autodiff.arrays import Array, Arrays, Autodiff

# Distances in one block: half a megabyte.
_BLOCK = 2**16


def nearest(xp: Arrays, centroids: Array, points: Array) -> Array:
    # |p|^2 is the same for every centroid, so it cannot change which is nearest.
    offsets, directions = (centroids * centroids).sum(1), -2 * centroids.T
    rows = max(_BLOCK // len(centroids), 1)
    return xp.concatenate(xp.blocks(lambda p: (p @ directions + offsets).argmin(1), [points], rows))


def cost(xp: Arrays, centroids: Array, points: Array) -> Array:
    gaps = points - centroids[nearest(xp, xp.constant(centroids), points)]
    return (gaps * gaps).sum()


def direction(xp: Autodiff, centroids: Array, points: Array) -> Array:
    # The Hessian is diagonal, so its product with ones is that diagonal.
    gradient, diagonal = xp.gradient_and_curvature(
        lambda c: cost(xp, c, points), centroids, xp.ones_like(centroids)
    )
    return gradient / diagonal
