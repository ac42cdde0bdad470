"""Runs and times one module's kernels."""

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from time import monotonic, perf_counter_ns
from typing import Any

from diffbench.sdk.tool import Call, Program, ToolFailure
from diffbench.sdk.verdicts import Verdict
from diffbench.tools.autodiff.arrays import Array, Function
from diffbench.tools.autodiff.fields import Fields, malformed
from diffbench.tools.autodiff.runtime import Runtime
from diffbench.tools.autodiff.tasks import TASKS, Task

# A first call also pays for cold caches and fresh memory, which is milliseconds. In a longer call
# than this those are lost in the noise, and a warm-up would only double the wait.
LONGEST_WARMUP_NS = 10**9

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
            result = _repeat(run, arrays, min_runs, min_seconds, call)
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


def _repeat(
    run: Function, arrays: Sequence[Array], min_runs: int, min_seconds: float, call: Call
) -> Any:
    """Records a sample for each repetition, and returns the last result."""
    runs, total, first = 0, 0, True
    while monotonic() < call.deadline:
        start = perf_counter_ns()
        result = run(*arrays)
        elapsed = perf_counter_ns() - start
        if first and elapsed <= LONGEST_WARMUP_NS:
            call.record("warmup", elapsed)
        else:
            call.record("evaluate", elapsed)
            runs, total = runs + 1, total + elapsed
            if runs >= min_runs and total >= min_seconds * 1e9:
                return result
        first = False
        # Two results at once could be gigabytes.
        del result
    message = f"{call.timeout_seconds:g} s were enough for only {runs} repetitions"
    raise ToolFailure(Verdict.TIMEOUT, message)
