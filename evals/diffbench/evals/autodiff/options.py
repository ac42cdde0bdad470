"""The options that the autodiff evals share, and the limits on sizes."""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from diffbench.sdk.errors import BadInput
from diffbench.sdk.eval import Options
from diffbench.sdk.wire import MAX_TENSOR_BYTES

# GradBench's C++ tools read sizes as `int`.
Size = Annotated[int, Meta(ge=1, le=2**31 - 1)]

_MAX_WORKLOADS = 1000
# About as much as a message.
_MAX_HELD = 10**8
# Some minutes of validation, and far more for most tools.
_MAX_OPERATIONS = 10**12


class QuickOptions(Options):
    quick: Annotated[bool, Meta(description="Use small sizes, and time each only once")] = False


class TimedOptions(QuickOptions):
    min_runs: Annotated[
        int, Meta(ge=1, le=10**7, description="Repeat each call at least this often (default: 1)")
    ] = 1
    min_seconds: Annotated[
        Annotated[float, Meta(ge=0, le=86_400)] | None,
        Meta(description="Repeat each call for at least this long (default: 1, or 0 if quick)"),
    ] = None
    no_validation: Annotated[bool, Meta(description="Leave every result undecided")] = False


class SeededOptions(TimedOptions):
    # GradBench's seed.
    seed: Annotated[int, Meta(ge=0, description="Seed of the inputs (default: 31337)")] = 31337


def grid(*axes: Sequence[int]) -> list[tuple[int, ...]]:
    """Every combination of sizes, in GradBench's order: by product, unless there is one axis."""
    axes = tuple([*dict.fromkeys(axis)] for axis in axes)
    check_limit("the sizes given", "workloads", math.prod(map(len, axes)), _MAX_WORKLOADS)
    combinations = list(itertools.product(*axes))
    return sorted(combinations, key=math.prod) if len(axes) > 1 else combinations


def numbered(first: int, last: int | None, preset_last: int) -> range:
    """The workloads that --min and --max choose."""
    if last is not None and last < first:
        raise BadInput(f"--min {first} is above --max {last}")
    return range(first, (last or max(first, preset_last)) + 1)


def check_limit(subject: str, unit: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise BadInput(f"{subject} would take {amount:,} {unit}; the limit is {limit:,}")


def check_cost(description: str, *, numbers: int, held: int = 0, operations: int = 0) -> None:
    """Refuses a workload by the numbers in its largest message, those in the largest array that
    is held on the way, and the work of computing it."""
    if numbers * 8 > MAX_TENSOR_BYTES:
        raise BadInput(
            f"{description} would take {numbers * 8 / 2**30:,.2f} GiB; a message holds 1 GiB"
        )
    check_limit(description, "numbers in one array", held, _MAX_HELD)
    check_limit(description, "operations", operations, _MAX_OPERATIONS)
