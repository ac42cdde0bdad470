"""How undecided elements spread from a node's inputs to its outputs.

A rule gets one mask and one value for each input (None where it is omitted), and returns a mask
that broadcasts to the output, or a list of them. It may mark too much, never too little.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from diffbench.graphs.declaration import Call, Reach


def everywhere(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    return np.bool_(any(mask is not None and mask.any() for mask in masks))


def elementwise(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    return reduce(np.logical_or, [mask for mask in masks if mask is not None])


def moved(*slots: int) -> Reach:
    """Data movement: the masks go where the data in `slots` goes (by default, every input's).

    The other inputs steer, so doubt about any of them is doubt about everything.
    """

    def reach(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
        data = slots or range(len(masks))
        if everywhere(call, [m for slot, m in enumerate(masks) if slot not in data], values):
            return np.True_
        inputs = [masks[slot] if slot in data else value for slot, value in enumerate(values)]
        return call.operator.meaning(call, *inputs)

    return reach


def nowhere(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    """For operators that read only their input's shape."""
    return np.False_


def along_axis(call: Call, masks: Sequence[Any], values: Sequence[Any]) -> Any:
    """Each result depends on one line of the first input, along the attribute `axis`."""
    return masks[0].any(call["axis"], keepdims=bool(call.get("keepdims", 1)))
