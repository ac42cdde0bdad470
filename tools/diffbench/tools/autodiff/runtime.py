"""An array library, as the harness sees it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffbench.tools.autodiff.arrays import Array, Arrays, Function
from diffbench.tools.autodiff.kernels import Kernels


class Runtime(ABC):
    """The defaults suit a library that runs each operation at once, on the CPU."""

    version: str
    xp: Arrays
    derivatives: Kernels
    compiles = False
    # Rises whenever all that `build` has returned becomes unusable.
    generation = 0

    @abstractmethod
    def using(self, threads: int) -> AbstractContextManager[object]:
        """Surrounds all the work of one evaluation, on the thread that does it."""

    def put(self, array: NDArray[Any]) -> Array:
        """Returns once the array is on the device."""
        return array

    def get(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def build(
        self, kernel: Function, arrays: Sequence[Array], sizes: Mapping[str, int]
    ) -> Function:
        """A function of arrays shaped like these, which returns once its results are complete."""
        return partial(kernel, self.xp, **sizes)
