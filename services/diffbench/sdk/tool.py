"""What the author of a tool writes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, perf_counter_ns
from typing import Any, Self

from diffbench.sdk.devices import DEFAULT_DEVICE, DEVICE_IDS
from diffbench.sdk.errors import BadInput
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.tool_pb2 import DescribeResponse, Device, Failure, Repetitions

# A first call also pays for cold caches and fresh memory, which is milliseconds. In a longer call
# than this those are lost in the noise, and a warm-up would only double the wait.
LONGEST_WARMUP_NS = 10**9


class ToolFailure(Exception):
    """Raise it to refuse or fail one call. Any other exception is reported as an `error`."""

    def __init__(self, verdict: Verdict, message: str, **fields: str) -> None:
        """`fields` are those of the protocol's `Failure`: stage, detail, origin and node."""
        super().__init__(message)
        self.failure = Failure(verdict=verdict.wire, message=message, **fields)


@dataclass(frozen=True)
class OnnxSource:
    """A model that names no file but those in `data_directory`."""

    content: bytes | Path
    data_directory: Path


@dataclass(frozen=True)
class Module:
    """What to define: a module that the tool knows by name, or an ONNX model."""

    name: str
    onnx: OnnxSource | None
    # With the defaults filled in.
    settings: Mapping[str, str]
    isolated: bool
    memory_limit_bytes: int


@dataclass
class Call:
    """One RPC. Its times are on the clock of `time.monotonic`."""

    timeout_seconds: float
    # Of an Evaluate, for a tool that keeps a log.
    round_id: int = 0
    description: str = ""
    # Of an Evaluate. A module that is defined in such a call is asked for nothing else.
    function: str = ""
    # Of an Evaluate that asks for warm timings. A tool may ignore it.
    repetitions: Repetitions | None = None
    started: float = field(default_factory=monotonic)
    timings: dict[str, list[int]] = field(default_factory=dict)
    # For a tool that measures it to set.
    peak_memory_bytes: int = 0

    @property
    def deadline(self) -> float:
        return self.started + self.timeout_seconds

    def record(self, name: str, nanoseconds: int) -> None:
        self.timings.setdefault(name, []).append(nanoseconds)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = perf_counter_ns()
        yield
        self.record(name, perf_counter_ns() - start)


def repeat(
    run: Callable[..., Any], arguments: Sequence[Any], min_runs: int, min_seconds: float, call: Call
) -> Any:
    """Records a sample for each repetition, and returns the last result."""
    runs, total, first = 0, 0, True
    while monotonic() < call.deadline:
        start = perf_counter_ns()
        result = run(*arguments)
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


class Program(ABC):
    """A defined module."""

    @abstractmethod
    def evaluate(self, function: str, argument: Any, call: Call) -> object: ...

    def close(self) -> None:  # noqa: B027  (most programs hold nothing)
        pass


class Functions(Program):
    """A module of plain Python functions, each call timed as "evaluate".

    An input with `min_runs` and `min_seconds` is repeated, so a function must not change it.
    """

    def __init__(self, **functions: Callable[[Any], object]) -> None:
        self._functions = functions

    def evaluate(self, function: str, argument: Any, call: Call) -> object:
        if function not in self._functions:
            raise ToolFailure(Verdict.UNSUPPORTED, f"there is no function {function!r}")
        run = self._functions[function]
        match argument:
            case {"min_runs": int(runs), "min_seconds": int(seconds) | float(seconds)}:
                return repeat(run, [argument], runs, seconds, call)
        with call.timed("evaluate"):
            return run(argument)


class Tool(ABC):
    """Its methods are called from several threads at once."""

    name: str
    # A random UUID that never changes: results and findings are keyed by it.
    id: str
    version: str
    device: str = DEFAULT_DEVICE

    @classmethod
    def open(cls, launch_options: Mapping[str, str]) -> Self:
        """Makes the tool that a service will serve. Override it to take `device` or `python`."""
        if launch_options:
            raise BadInput(f"{cls.name} does not take {' or '.join(launch_options)}")
        return cls()

    def describe(self, settings: Mapping[str, str]) -> DescribeResponse:
        """`settings` are the caller's, not yet checked against the ones that this returns."""
        device = Device(name=self.device, id=DEVICE_IDS[self.device])
        return DescribeResponse(name=self.name, id=self.id, version=self.version, device=device)

    def reproducer(self, settings: Mapping[str, str], model: bytes, inputs: object) -> str:
        """A source for this ONNX model and these inputs only, or "" for the described one."""
        return ""

    @abstractmethod
    def define(self, module: Module, call: Call) -> Program: ...

    def analyse(self, verdict: Verdict, message: str, call: Call) -> None:  # noqa: B027
        """Hears how round `call.round_id` was judged, if `describe` gives CAPABILITY_ANALYSES."""

    def close(self) -> None:  # noqa: B027  (most tools hold nothing)
        pass
