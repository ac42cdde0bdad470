"""Runs and times one module's kernels."""

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from time import monotonic
from typing import Any

from diffbench.sdk.tool import Call, Program, ToolFailure, repeat
from diffbench.sdk.verdicts import Verdict
from diffbench.tools.autodiff.arrays import Array, Function
from diffbench.tools.autodiff.fields import Fields, malformed
from diffbench.tools.autodiff.runtime import Runtime
from diffbench.tools.autodiff.tasks import TASKS, Task

# Evaluations that overlapped would slow each other, and libraries keep their thread count globally.
_TURN = threading.Lock()


@contextmanager
def _turn(call: Call) -> Iterator[None]:
    if not _TURN.acquire(timeout=min(max(call.deadline - monotonic(), 0), threading.TIMEOUT_MAX)):
        raise ToolFailure(Verdict.TIMEOUT, "an earlier evaluation is still running")
    try:
        yield
    finally:
        _TURN.release()


class Harness(Program):
    def __init__(
        self, runtime: Runtime, module: str, kernels: Mapping[str, Function], threads: int
    ) -> None:
        self._runtime = runtime
        self._module = module
        self._kernels = kernels
        self._threads = threads
        # For each function, only what was built for its latest shapes.
        self._built: dict[str, tuple[object, Function]] = {}

    def evaluate(self, function: str, argument: Any, call: Call) -> object:
        if function not in self._kernels:
            raise ToolFailure(Verdict.UNSUPPORTED, f"there is no function {function!r}")
        runtime, fields = self._runtime, Fields(argument)
        min_runs, min_seconds = _repetitions(fields)
        with _turn(call), runtime.using(self._threads):
            with call.timed("prepare"):
                task = TASKS[self._module](fields)
                arrays = [runtime.put(array) for array in task.arrays]
            run = self._build(function, task, arrays, call)
            result = repeat(run, arrays, min_runs, min_seconds, call)
            results = result if isinstance(result, tuple | list) else [result]
            return task.output(*map(runtime.get, results))

    def _build(self, function: str, task: Task, arrays: Sequence[Array], call: Call) -> Function:
        signature = [array.shape for array in task.arrays], task.sizes, self._runtime.generation
        if function not in self._built or self._built[function][0] != signature:
            with call.timed("compile") if self._runtime.compiles else nullcontext():
                run = self._runtime.build(self._kernels[function], arrays, task.sizes)
            self._built[function] = signature, run
        return self._built[function][1]


def _repetitions(fields: Fields) -> tuple[int, float]:
    """An input that does not say, like hello's, is run once."""
    given = fields.argument if isinstance(fields.argument, Mapping) else {}
    runs = fields.count("min_runs", 0) if "min_runs" in given else 1
    seconds = float(fields.floats("min_seconds")) if "min_seconds" in given else 0.0
    if not math.isfinite(seconds):
        raise malformed(f"min_seconds is {seconds}")
    return runs, seconds
