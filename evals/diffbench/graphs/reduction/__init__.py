"""Shrinks a failing model to what the failure needs. docs/reducer.md explains the method."""

from diffbench.graphs.reduction.search import Reduction, reduce, reduce_nodes

__all__ = ["Reduction", "reduce", "reduce_nodes"]
