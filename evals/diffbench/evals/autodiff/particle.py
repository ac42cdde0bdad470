"""A derivative inside a derivative: steering a charged particle to the origin."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from diffbench.evals.autodiff.descent import descend, in_all_modes
from diffbench.evals.autodiff.driver import Benchmark, Input, Sizes, Workload
from diffbench.evals.autodiff.options import TimedOptions
from diffbench.evals.autodiff.validation import Field

_TICK = 0.1
# A descent is either over within ten steps, or takes about eighty while the rate grows. From here
# it takes three.
_QUICK_START = 0.20344


def generate(w: float) -> Input:
    return {"w": w}


def _miss(w: complex) -> complex:
    """The square of where the particle lands. The force is Coulomb's law, not a derivative."""
    x: complex = 0
    y: complex = 8
    across: complex = 0.75
    up: complex = 0
    while (y + _TICK * up).real > 0:
        offsets = [(x - 10, y - height) for height in (10 - w, 0)]
        x, y = x + _TICK * across, y + _TICK * up
        for dx, dy in offsets:
            push = _TICK / (dx * dx + dy * dy) ** 1.5
            across, up = across + push * dx, up + push * dy
    return (x - across * y / up) ** 2


def reference(argument: Input) -> list[Field]:
    (w,) = descend(lambda w: _miss(w.item()), np.array([argument["w"]]))
    return in_all_modes(w)


class Particle(Benchmark[TimedOptions]):
    name = "particle"
    id = "14a9374d-c45e-4c68-b561-3e36bef48ba4"
    options_type = TimedOptions
    functions: ClassVar = {
        "rr": "c402a132-4d0c-48ce-8061-0c99e1edd6ff",
        "ff": "d6967726-df27-484e-b8fe-80d7146c4779",
        "fr": "d9830485-3940-46c5-8118-44b3c8c2e81f",
        "rf": "b0362d7a-f9d0-4ab0-a0eb-da3a9666e6f8",
    }
    generator_id = "ef789cd2-47dc-4340-839d-e261981f6d54"
    generate, reference = generate, reference

    def sized(self, sizes: Sizes) -> Iterator[Workload]:
        w = _QUICK_START if self.options.quick else 0.0
        yield f"w={w:g}", {"w": w}
