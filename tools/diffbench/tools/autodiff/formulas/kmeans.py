"""The cost of a clustering."""

from diffbench.tools.autodiff.arrays import Array, Arrays, Autodiff, Function

# Distances in one block: half a megabyte.
_BLOCK = 2**16


def _over_centroids(xp: Arrays, reduce: Function, centroids: Array, points: Array) -> Array:
    """Reduces each point's squared distances, less the |point|^2 that they have in common."""
    offsets, directions = (centroids * centroids).sum(1)[:, None], -2 * centroids
    rows = max(_BLOCK // len(centroids), 1)
    return xp.concatenate(
        xp.blocks(lambda p: reduce(directions @ p.T + offsets, 0), [points], rows)
    )


def nearest(xp: Arrays, centroids: Array, points: Array) -> Array:
    return _over_centroids(xp, xp.argmin, centroids, points)


def cost(xp: Arrays, centroids: Array, points: Array) -> Array:
    return _over_centroids(xp, xp.amin, centroids, points).sum() + (points * points).sum()


def direction(xp: Autodiff, centroids: Array, points: Array) -> Array:
    # Taking the minimum by its index keeps the adjoint to n distances rather than k n.
    def indexed_cost(centroids: Array) -> Array:
        gaps = points - centroids[nearest(xp, xp.constant(centroids), points)]
        return (gaps * gaps).sum()

    # The Hessian is diagonal, so its product with ones is that diagonal.
    gradient, diagonal = xp.gradient_and_curvature(indexed_cost, centroids, xp.ones_like(centroids))
    return gradient / diagonal
