"""`declare`, with the fields that a whole kind of operator shares filled in."""

from functools import partial

from diffbench.graphs.declaration import Specials, declare
from diffbench.graphs.rules.draws import unary
from diffbench.graphs.rules.reach import moved
from diffbench.graphs.rules.shapes import broadcast_shape

# Opset 7 brought NumPy's broadcasting. Pass `since` for an operator that changed from 7 to 11.
pointwise = partial(
    declare,
    draw=unary(),
    shape=broadcast_shape,
    pointwise=True,
    specials=Specials.INFINITIES,
    since=7,
)
# Pass `reach=moved(0)` if only the first input is data.
movement = partial(declare, reach=moved(), specials=Specials.ALL, copies=True)
