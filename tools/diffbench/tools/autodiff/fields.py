"""Reads an eval's input. Whatever is malformed is a failure that names the field."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffbench.sdk.tool import ToolFailure
from diffbench.sdk.verdicts import Verdict


def malformed(message: str) -> ToolFailure:
    # Not BadInput, which would end the run rather than fail one round.
    return ToolFailure(Verdict.ERROR, message, stage="input")


class Fields:
    """A path such as "data.points" names a field. A letter in a shape is a size of at least 1, and
    must stand for the same size throughout the input."""

    def __init__(self, argument: object) -> None:
        self.argument = argument
        self.sizes: dict[str, int] = {}

    def get(self, path: str) -> Any:
        found = self.argument
        for key in path.split("."):
            if not isinstance(found, Mapping) or key not in found:
                raise malformed(f"the input has no {path}")
            found = found[key]
        return found

    def floats(self, path: str, *shape: int | str) -> NDArray[np.float64]:
        # JSON does not tell 1.0 from 1.
        return self._array(path, shape, "iuf", "numbers").astype(np.float64, copy=False)

    def indices(self, path: str, allowed: range, *shape: int | str) -> NDArray[np.int64]:
        # JAX would silently clamp an index that is out of range.
        array = self._array(path, shape, "iu", "integers")
        if array.min() < allowed.start or array.max() >= allowed.stop:
            raise malformed(f"{path} must be from {allowed.start} to {allowed.stop - 1}")
        return array.astype(np.int64, copy=False)

    def count(self, name: str, least: int = 1, most: int = 2**31 - 1) -> int:
        self.sizes[name] = count = int(self._array(name, (), "iu", "integers"))
        if not least <= count <= most:
            raise malformed(f"{name} must be from {least} to {most}")
        return count

    def flag(self, path: str) -> bool:
        return bool(self._array(path, (), "b", "true or false"))

    def _array(
        self, path: str, shape: tuple[int | str, ...], kinds: str, holding: str
    ) -> NDArray[Any]:
        try:
            array = np.asarray(self.get(path))
        except ValueError:
            raise malformed(f"{path} is not rectangular") from None
        if array.dtype.kind not in kinds:
            raise malformed(f"{path} must hold {holding}")
        for size, found in zip(shape, array.shape, strict=False):
            if isinstance(size, str) and found:
                self.sizes.setdefault(size, found)
        expected = [self.sizes.get(size, size) if isinstance(size, str) else size for size in shape]
        if list(array.shape) != expected:
            sizes = ", ".join(map(str, expected))
            raise malformed(f"{path} has shape {list(array.shape)}, expected [{sizes}]")
        return array
