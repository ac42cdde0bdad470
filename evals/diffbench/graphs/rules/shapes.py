"""Shape rules, and the checks that they share."""

from collections.abc import Iterable
from typing import Any

from diffbench.graphs.declaration import Call
from diffbench.graphs.errors import Invalid, Unspecified, require
from diffbench.graphs.ir import Array, Shape, Tensor


def same_shape(call: Call, x: Tensor, *others: Tensor | None) -> Shape:
    return x.shape


def broadcast_shape(call: Call, first: Tensor, *others: Tensor) -> Shape:
    shape = first.shape
    for other in others:
        shape = broadcast(shape, other.shape)
    return shape


def try_broadcast(a: Shape, b: Shape) -> Shape | None:
    # np.broadcast_shapes takes four times as long, and a draw asks this of many tensors.
    if a == b:
        return a
    if len(a) < len(b):
        a, b = b, a
    result = list(a)
    for axis, length in enumerate(b, len(a) - len(b)):
        if result[axis] == 1:
            result[axis] = length
        elif length != 1 and length != result[axis]:
            return None
    return tuple(result)


def broadcast(a: Shape, b: Shape) -> Shape:
    shape = try_broadcast(a, b)
    if shape is None:
        raise Invalid(f"shapes {list(a)} and {list(b)} do not broadcast")
    return shape


def require_broadcasts_to(shape: Shape, target: Shape) -> None:
    if try_broadcast(shape, target) != target:
        raise Invalid(f"shape {list(shape)} does not broadcast to {list(target)}")


def checked_axis(axis: int, rank: int) -> int:
    """The axis, counted from the front."""
    if not -rank <= axis < rank:
        raise Invalid(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def checked_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    result = tuple([checked_axis(axis, rank) for axis in axes])
    if len(set(result)) < len(result):
        raise Unspecified("an axis is repeated")
    return result


def known(tensor: Tensor) -> Array:
    """The value of an input on which the output's shape depends."""
    if tensor.value is None:
        raise Unspecified(f"the shape depends on the value of {tensor.name!r}")
    return tensor.value


def known_list(tensor: Tensor) -> Array:
    require(tensor.rank == 1, "a list of axes or lengths must have rank 1")
    return known(tensor)


def known_ints(tensor: Tensor) -> list[int]:
    return list(known_list(tensor).tolist())


def known_scalar(tensor: Tensor) -> Any:
    """Exporters often write a scalar as a list of one, and runtimes accept that."""
    require(tensor.shape in ((), (1,)), f"{tensor.name!r} must hold exactly one value")
    return known(tensor).item()


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def as_tensors(*arrays: Array | None) -> list[Any]:
    """Lets a meaning call the functions that its shape rule is made of."""
    return [None if x is None else Tensor("", x.dtype, x.shape, x) for x in arrays]


def along(vector: Array, axis: int, rank: int) -> Array:
    """The vector, shaped to broadcast along one axis."""
    return vector.reshape(with_length((1,) * rank, axis, vector.size))
