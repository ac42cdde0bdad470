"""Replaces the values of data by plain ones."""

from collections.abc import Callable, Iterator

import numpy as np

from diffbench.graphs.dtypes import FLOATS, widen
from diffbench.graphs.ir import Array, Case
from diffbench.graphs.reduction.drafting import plain_values, with_values
from diffbench.graphs.reduction.order import COUNTING, ORDINARY, SPECIAL, oddness, sample
from diffbench.graphs.reduction.specimen import Edit, Specimen


def remove_specials(specimen: Specimen) -> Iterator[Edit]:
    """Take out NaN, each infinity, huge numbers and tiny ones, one kind at a time."""
    for name, x in specimen.data.items():
        for grade in np.unique(oddness(sample(x)))[::-1].tolist():
            if grade >= SPECIAL:
                yield Edit((name, grade), _without(specimen, name, grade))


def _without(specimen: Specimen, name: str, grade: int) -> Iterator[Case]:
    x = specimen.data[name]
    plain = np.where(oddness(x) == grade, plain_values(x.dtype, x.shape), x)
    yield with_values(specimen.case, {name: plain})


def make_readable(specimen: Specimen) -> Iterator[Edit]:
    """Count from 2; or else do so with the old signs, zeros and special values; or else round."""
    for offset, (name, x) in enumerate(specimen.data.items()):
        if oddness(sample(x)).max(initial=COUNTING) > COUNTING:
            for style in (_counted, _signed, _rounded):
                yield Edit((name, style), _restyled(specimen, name, style, offset))


def _restyled(
    specimen: Specimen, name: str, style: Callable[[Array, Array], Array], offset: int
) -> Iterator[Case]:
    x = specimen.data[name]
    with np.errstate(all="ignore"):
        new = np.asarray(style(x, plain_values(x.dtype, x.shape, offset))).astype(x.dtype)
    yield with_values(specimen.case, {name: new})


def _counted(x: Array, plain: Array) -> Array:
    return plain


def _signed(x: Array, plain: Array) -> Array:
    return np.where(oddness(x) > ORDINARY, x, np.sign(widen(x) * 1) * widen(plain))


def _rounded(x: Array, plain: Array) -> Array:
    if x.dtype not in FLOATS:
        return x
    real = widen(x)
    quarters = np.copysign(np.maximum(np.round(np.abs(real) * 4), 1) / 4, real)
    return np.where(oddness(x) == ORDINARY, quarters, real)
