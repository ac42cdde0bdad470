"""The baseline whose derivatives are written by hand."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import numpy as np
from scipy.special import expit, gammaln
from threadpoolctl import ThreadpoolController

from diffbench.tools.autodiff.arrays import Arrays
from diffbench.tools.autodiff.runtime import Runtime
from diffbench.tools.autodiff.tool import AutodiffTool
from diffbench.tools.manual.derivatives import DERIVATIVES


class _NumPyRuntime(Runtime):
    version = version("diffbench")
    xp = Arrays(np, "cpu", sigmoid=expit, gammaln=gammaln)
    derivatives = DERIVATIVES

    def __init__(self) -> None:
        self._pools = ThreadpoolController()

    @contextmanager
    def using(self, threads: int) -> Iterator[None]:
        # An infinity or a NaN is an answer for the eval to judge, as it is from the other tools.
        with self._pools.limit(limits=threads), np.errstate(all="ignore"):
            yield


class Manual(AutodiffTool):
    name = "manual"
    id = "a80c8ee0-2d0e-4113-ad68-99b0162ffdd8"
    package = "numpy"
    devices = ("cpu",)

    def start(self) -> Runtime:
        return _NumPyRuntime()
