"""An array library, as the formulas see it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Literal, TypeVar

# NumPy's, JAX's or PyTorch's, or a stand-in for one while it is traced.
Array = Any
Function = Callable[..., Any]
Mode = Literal["f", "r"]
State = TypeVar("State")

# A GPU needs long arrays to hide the cost of starting each operation.
_BLOCK_SCALE = {"cpu": 1, "cuda": 64}


class Arrays:
    """Control flow in plain Python. Any name that is not here is the library's own, like `exp`."""

    def __init__(self, library: ModuleType, device: str, **own_names: Function) -> None:
        self._library = library
        self.block_scale = _BLOCK_SCALE[device]
        vars(self).update(own_names)

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = found = getattr(self._library, name)
        return found

    def constant(self, x: Array) -> Array:
        """The same numbers, through which reverse mode need not pass."""
        return x

    def recomputed(self, function: Function) -> Function:
        """The same function of arrays, which reverse mode runs again rather than keep its tape."""
        return function

    def choose(self, condition: Array, if_true: State, if_false: State) -> State:
        return if_true if condition else if_false

    def iterate(
        self,
        going: Callable[[State], Array],
        step: Callable[[State], State],
        state: State,
        limit: int,
    ) -> State:
        """Steps while `going` holds, but at most `limit` times."""
        for _ in range(limit):
            if not going(state):
                break
            state = step(state)
        return state

    def repeat(self, step: Callable[[State], State], state: State, count: int) -> State:
        for _ in range(count):
            state = step(state)
        return state

    def scan(self, step: Function, state: State, rows: Array) -> tuple[State, Array]:
        """`step(state, row)` gives the next state and an output. The outputs are stacked."""
        outputs = []
        for row in rows:
            state, output = step(state, row)
            outputs.append(output)
        return state, self.stack(outputs)

    def blocks(self, function: Function, arrays: Sequence[Array], size: int) -> list[Array]:
        """The pieces of `function(*arrays)`, taken a few rows at a time to stay in the cache."""
        size *= self.block_scale
        if len(arrays[0]) <= size:
            return [function(*arrays)]
        return list(map(function, *(self.cut(array, size) for array in arrays)))

    def cut(self, array: Array, size: int) -> Sequence[Array]:
        return [array[start : start + size] for start in range(0, len(array), size)]


class Autodiff(Arrays, ABC):
    """A library that can differentiate."""

    @abstractmethod
    def gradient(self, function: Function, *xs: Array) -> Sequence[Array]:
        """Of a scalar by each argument, in reverse mode."""

    @abstractmethod
    def gradients(self, function: Function, xs: Sequence[Array]) -> Sequence[Sequence[Array]]:
        """Of several scalars by each of `xs`: one forward pass, and a reverse pass for each."""

    @abstractmethod
    def gradient_and_curvature(self, function: Function, x: Array, v: Array) -> tuple[Array, Array]:
        """The gradient of a scalar, and its Hessian times `v`."""

    @abstractmethod
    def jacobian(self, function: Function, x: Array) -> Array:
        """By a vector, in forward mode. The last axis is the vector's."""

    @abstractmethod
    def value_and_gradient(self, mode: Mode, function: Function, x: Array) -> tuple[Array, Array]:
        """Of a scalar by a vector. `function` may itself call this, in either mode."""
