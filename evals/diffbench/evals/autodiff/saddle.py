"""A descent inside a descent: finding a saddle point."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from diffbench.evals.autodiff.descent import descend, in_all_modes
from diffbench.evals.autodiff.driver import Benchmark, Input, Sizes, Workload
from diffbench.evals.autodiff.options import TimedOptions
from diffbench.evals.autodiff.validation import Field

# A start within 0.5 of the origin is its own answer, and from nearly any other each descent takes
# about 150 steps. From this one, just outside, it takes eight.
_QUICK_START = (0.30005, -0.40006)


def generate(x: float, y: float) -> Input:
    return {"start": np.array([x, y])}


def reference(argument: Input) -> list[Field]:
    """The function is a sum of a part in x and a part in y, so both descend |v|^2 on their own."""
    return in_all_modes(np.tile(descend(lambda v: v @ v, argument["start"]), 2))


class Saddle(Benchmark[TimedOptions]):
    name = "saddle"
    id = "e149de84-db96-413c-81d8-4c0608c6a830"
    options_type = TimedOptions
    functions: ClassVar = {
        "rr": "bbdf9425-79a7-4072-a475-96d074c36b6c",
        "ff": "ae31be68-3a0d-4030-b82e-5074c39a8216",
        "fr": "583d2d8e-9091-4087-a058-7ed7d0f23db5",
        "rf": "2e9cfddc-3d92-4bb3-9194-1eeb491ef957",
    }
    generator_id = "d1029263-2ebe-4e4e-8156-b0d09cc617b3"
    generate, reference = generate, reference

    def sized(self, sizes: Sizes) -> Iterator[Workload]:
        # GradBench gives its one start this description.
        yield _start(*_QUICK_START) if self.options.quick else ("w=0", {"x": 1.0, "y": 1.0})

    def probes(self) -> Iterator[Workload]:
        # GradBench's answer is one number four times. These tell the coordinates apart.
        yield _start(-0.1, 0.3)
        if not self.options.quick:
            yield _start(2.0, -3.0)


def _start(x: float, y: float) -> Workload:
    return f"start={x:g},{y:g}", {"x": x, "y": y}
