"""Generated models together with their outlines."""

from diffbench.graphs.builder import Builder
from diffbench.graphs.ir import Case
from diffbench.graphs.metrics.outline import Outline, case_outline
from diffbench.graphs.strategies.building import Building
from diffbench.graphs.strategies.strategy import Strategy


def outlined(strategy: Strategy, index: int) -> tuple[Case, Outline]:
    """`strategy.generate(index)`, and what the metrics need of it."""
    if isinstance(strategy, Building):
        builder = strategy.build(index)
        return builder.finish(), _built_outline(builder)
    case = strategy.generate(index)
    return case, case_outline(case)


def _built_outline(builder: Builder) -> Outline:
    leaves = builder.constants | builder.feeds
    # A node reads nothing but leaves and reusable results.
    shapes = {name: array.shape for name, array in leaves.items()}
    shapes.update([(tensor.name, tensor.shape) for tensor in builder.reusable])
    return Outline(leaves, builder.nodes, shapes)
