"""Warm latency and peak memory, as a worker measures them in itself."""

from __future__ import annotations

import ctypes
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from diffbench.backends.job import Job

# ONNX Runtime plans its memory in the first call, and allocates that plan in the second.
_WARM_UP_CALLS = 2
_LIBRARY = re.compile(rb"^(\w+)-(\w+) r.*(?:\.so|/python)[.\d]*$", re.MULTILINE)
_MADV_POPULATE_READ = 22


class MemoryGauge:
    """How far resident memory has risen since this was made; 0 where Linux's counters are missing.

    A worker starts with its zygote's pages, which are not the model's doing.
    """

    def __init__(self) -> None:
        with suppress(AttributeError, OSError):
            _level()
        self.peak = 0
        self._start = _status(b"VmRSS") if self.resume() else None

    def resume(self) -> bool:
        """Forgets what was allocated and freed since the last reading."""
        try:
            Path("/proc/self/clear_refs").write_text("5")
        except OSError:
            return False
        return True

    def read(self) -> None:
        if self._start is not None:
            self.peak = max(self.peak, _status(b"VmHWM") - self._start)


def _level() -> None:
    """Undoes the two ways in which a fork would falsify the reading."""
    libc = ctypes.CDLL(None)
    # The child maps the libraries' code again as it runs it: tens of megabytes, that vary with the
    # state of the page cache.
    for start, end in _LIBRARY.findall(Path("/proc/self/maps").read_bytes()):
        address, length = int(start, 16), int(end, 16) - int(start, 16)
        libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(length), _MADV_POPULATE_READ)
    # Work that fitted into the zygote's freed heap would seem to need nothing.
    libc.malloc_trim(0)


def _status(field: bytes) -> int:
    (kibibytes,) = re.findall(field + rb":\s*(\d+)", Path("/proc/self/status").read_bytes())
    return int(kibibytes) << 10


def repeat(
    run: Callable[[], Any],
    job: Job,
    function: str,
    gauge: MemoryGauge | None,
    min_runs: int,
    min_seconds: float,
    deadline: float,
) -> tuple[Any, list[int]]:
    """The last outputs, and the nanoseconds of each warm call.

    It stops short rather than pass the deadline, since our repetitions are not the compiler's
    fault. If that leaves no warm call, the last cold one is the sample.
    """
    samples: list[int] = []
    calls = total = 0
    while True:
        earlier, start = len(job.timings), time.perf_counter_ns()
        outputs = run()
        elapsed = time.perf_counter_ns() - start
        # The backend's own clock leaves out the conversion of inputs and outputs.
        timings = job.timings[earlier:]
        sample = sum(nanoseconds for stage, nanoseconds in timings if stage == function) or elapsed
        # A backend that needs the inputs imports and compiles in its first call.
        job.timings[earlier:] = [timing for timing in timings if timing[0] != function]
        calls += 1
        if calls > _WARM_UP_CALLS:
            samples.append(sample)
            total += sample
        elif gauge:
            # Only now, so that the figure holds no samples and is the same for any repetitions.
            gauge.read()
        is_enough = samples and len(samples) >= min_runs and total >= min_seconds * 1e9
        if is_enough or time.monotonic() + 2 * elapsed / 1e9 > deadline:
            return outputs, samples or [sample]
        # Two results at once would count as the compiler's memory.
        del outputs
