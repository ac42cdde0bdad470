"""What the judge knows about one tensor."""

from dataclasses import dataclass, field, replace

import numpy as np

from diffbench.graphs.dtypes import FLOATS
from diffbench.graphs.ir import Array, DType, Tensor

NO_ERROR: Array = np.zeros(())


def all_true(mask: Array) -> bool:
    """Several times faster than `mask.all()` on a small array."""
    return bool(np.count_nonzero(mask) == mask.size)


@dataclass(slots=True, eq=False)
class Estimate:
    dtype: DType  # as declared
    value: Array  # in the working dtype: float64 for every float
    error: Array  # how far a correct tool may be from `value`; NO_ERROR or the value's shape
    undecided: Array | None = None  # None when every element is decided
    samples: Array | None = None  # the perturbed runs along a leading axis, if they differ
    # A leaf, or copied from leaves. Only then can the sign of a zero be trusted: Max, Relu, a sum
    # that starts from +0 and many rewrites all change it.
    given: bool = False
    stored_only: Array | None = None  # decided in a graph output, but not for a later node
    _finite: bool | None = field(default=None, init=False, repr=False)

    @property
    def exact(self) -> bool:
        return self.error is NO_ERROR

    @property
    def finite(self) -> bool:
        if self._finite is None:
            self._finite = self.dtype not in FLOATS or all_true(np.isfinite(self.value))
        return self._finite

    def near(self, point: Array | float) -> Array:
        """Where a correct tool may have the value on either side of `point`, or on it."""
        return np.asarray(np.abs(self.value - point) <= self.error)

    def as_operand(self) -> "Estimate":
        """What a later node can rely on."""
        if self.stored_only is None:
            return self
        mask = self.stored_only if self.undecided is None else self.stored_only | self.undecided
        return replace(self, undecided=mask, stored_only=None)

    def declared(self) -> Array:
        """The value, rounded to the declared dtype."""
        with np.errstate(all="ignore"):
            return self.value.astype(self.dtype, copy=False)

    def tensor(self, name: str) -> Tensor:
        """The view that a shape rule takes: it has a value only if that value is certain."""
        certain = self.undecided is None and self.exact
        return Tensor(name, self.dtype, self.value.shape, self.value if certain else None)
