"""What makes a node not worth testing."""

from collections.abc import Sequence
from enum import IntEnum

from diffbench.graphs.dtypes import FLOATS, LIMITS
from diffbench.graphs.guidance.tracking import Tracked

# A few more products would overflow.
_HUGE = 1e5
# An error beyond this share of a tensor's range would hide a wrong result.
_BLURRED = 0.1
_MOSTLY_DECIDED = 0.9


class Flaw(IntEnum):
    """Why a node is not kept, from the least serious."""

    STALE = 1  # many earlier nodes had the same traits
    NONE = 2
    DULL = 3  # a result is flat, blurred, huge or a little undecided, so nothing should read it
    UNDECIDED = 4
    AVOIDED = 5
    INVALID = 6


class Rejected(Exception):
    def __init__(self, flaw: Flaw) -> None:
        self.flaw = flaw


def flaw_of(y: Tracked, inputs: Sequence[Tracked], blind: bool) -> Flaw:
    """Of one result. `blind` says that its operator reads no values, so a flat one is fine."""
    if y.undecided:
        return Flaw.DULL if y.undecided <= (1 - _MOSTLY_DECIDED) * y.value.size else Flaw.UNDECIDED
    if not y.finite and all(x.finite for x in inputs):
        return Flaw.DULL
    if y.flat and not blind:
        return Flaw.DULL
    if y.dtype in FLOATS:
        spread = y.high - y.low if y.value.size > 1 else y.scale
        huge = y.scale > min(_HUGE, LIMITS[y.dtype].largest / 16)
        if y.error > _BLURRED * spread or (huge and all(y.scale > x.scale for x in inputs)):
            return Flaw.DULL
    return Flaw.NONE
