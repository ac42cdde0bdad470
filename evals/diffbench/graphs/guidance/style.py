"""What is unusual about one model. Mostly nothing, and otherwise one thing.

A compiler that refuses any one node loses the whole model, and a model with two oddities is
refused for either.
"""

from typing import NamedTuple


class Style(NamedTuple):
    """Each field is how often a choice comes out the unusual way."""

    scalars: float = 0.02  # a leaf has rank 0
    empties: float = 0.0  # an axis has length 0
    specials: float = 0.02  # a leaf holds zeros, ones, ties, infinities or extremes
    uniform: float = 0.12  # a constant leaf repeats one value
    folded: float = 0.01  # a node reads only constants
    symbolic: float = 0.0  # an input has symbolic lengths
    fed_parameters: float = 0.0  # axes, a shape or the like are a graph input
    computed_shapes: float = 0.0  # a step is a shape computed at run time


PLAIN = Style(scalars=0, specials=0, uniform=0, folded=0)

# Each with its share of the models.
STYLES = (
    (Style(), 0.55),
    (Style(specials=0.6), 0.14),
    (Style(uniform=0.9), 0.07),
    (Style(scalars=0.4), 0.05),
    (Style(folded=0.3), 0.04),
    (Style(empties=0.15), 0.04),
    (Style(symbolic=0.7, computed_shapes=0.05), 0.05),
    (Style(fed_parameters=0.4), 0.03),
    (Style(computed_shapes=0.3), 0.03),
)
