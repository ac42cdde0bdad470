"""Serves a `Compiler` as a `Tool`, so that whatever it does to its process is only a verdict."""

import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from diffbench.backends.compiler import Compiler, Settings, disabled_passes
from diffbench.backends.memory import available_bytes
from diffbench.backends.pool import Pool, Worker, WorkerCrashed, WorkerKilled, WorkerLost
from diffbench.backends.processes import START_SECONDS, THREADS, Zygote
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.tool import Call, Module, Program, Tool, ToolFailure
from diffbench.sdk.verdicts import Verdict
from diffbench.sdk.wire import MAX_TENSOR_BYTES
from diffbench.v1 import tool_pb2 as pb

# Of a call's time. The rest is for sending the samples and the outputs back.
_REPEATING_SHARE = 0.8
_CAPABILITIES = {"gradient": pb.CAPABILITY_GRADIENT, "tangent": pb.CAPABILITY_TANGENT}
_FORWARD_STAGES = ("import", "compile", "run")


class Supervisor(Tool):
    def __init__(
        self, pool: Pool, version: str, screening: Settings, startup_seconds: float = 0
    ) -> None:
        self._compiler = compiler = pool.compiler
        self.name, self.id, self.device = compiler.name, compiler.id, compiler.device
        self.version = version
        self._screening = screening
        self._startup_seconds = startup_seconds
        self._pool = pool
        # Leaves room for the other tools, and the judge, to work on the same model.
        self._memory_limit = available_bytes() // 2

    @classmethod
    def around(cls, zygote: Zygote) -> Self:
        greeting = zygote.greeting()
        return cls(Pool(zygote.compiler, zygote), greeting["version"], greeting["screening"])

    @classmethod
    def deferred(cls, compiler: Compiler, version: str) -> Self:
        """Starts its zygote for the first model, for a tool that may never be given one."""
        return cls(Pool(compiler), version, compiler.screening(), START_SECONDS)

    def describe(self, settings: Mapping[str, str]) -> pb.DescribeResponse:
        compiler = self._compiler
        settings = {setting.name: setting.default for setting in compiler.settings} | {**settings}
        self._check(settings)
        description = super().describe(settings)
        description.MergeFrom(
            pb.DescribeResponse(
                capabilities=[
                    pb.CAPABILITY_ONNX,
                    *(_CAPABILITIES[function] for function in compiler.derivatives()),
                ],
                settings=[
                    pb.Setting(name=name, description=text, choices=choices, default_value=default)
                    for name, text, choices, default in compiler.settings
                ],
                threads=THREADS,
                passes=compiler.passes,
                approximating_passes=compiler.approximating_passes,
                screening=self._screening if compiler.gains_by_screening(settings) else {},
                alternatives=[pb.Overlay(settings=s) for s in compiler.alternatives(settings)],
                plainest=compiler.plainest,
                startup_seconds=self._startup_seconds,
                reproducer=pb.Reproducer(
                    source=compiler.reproducer(settings), refusal_pattern=compiler.refusal_pattern()
                ),
            )
        )
        return description

    def reproducer(self, settings: Mapping[str, str], model: bytes, inputs: object) -> str:
        from diffbench.backends.job import parsed  # It imports onnx, which would delay start-up.

        feeds = {} if inputs is None else inputs
        if not isinstance(feeds, dict):
            raise BadInput("a reproducer's inputs are a struct of tensors by name")
        return self._compiler.model_reproducer(settings, parsed(model), feeds)

    def define(self, module: Module, call: Call) -> Program:
        if module.onnx is None:
            raise ToolFailure(Verdict.UNSUPPORTED, f"{self.name} takes only ONNX models")
        self._check(module.settings)
        content = module.onnx.content
        definition = (
            content if isinstance(content, bytes) else str(content.absolute()),
            str(module.onnx.data_directory.absolute()),
            dict(module.settings),
            module.isolated,
        )
        limit = module.memory_limit_bytes if module.memory_limit_bytes > 0 else self._memory_limit
        model = _CompiledModel(self._pool, definition, module.isolated, limit)
        model.compile(call)
        return model

    def close(self) -> None:
        self._pool.close()

    def _check(self, settings: Mapping[str, str]) -> None:
        # Compilers ignore a name that they do not know, which would pass for "not this pass".
        for name in disabled_passes(settings):
            if name not in self._compiler.passes:
                raise BadInput(f"{self.name} has no pass {name!r} to disable")


class _CompiledModel(Program):
    """Holds a worker until it is closed. If the worker dies, the next call compiles again."""

    def __init__(self, pool: Pool, definition: object, isolated: bool, memory_limit: int) -> None:
        self._pool = pool
        self._definition = definition
        self._isolated = isolated
        self._memory_limit = memory_limit
        self._worker: Worker | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def compile(self, call: Call) -> None:
        self._attempt(call, lambda worker: None)

    def evaluate(self, function: str, argument: Any, call: Call) -> object:
        if function != "run" and function not in self._pool.compiler.derivatives():
            raise ToolFailure(Verdict.UNSUPPORTED, f"there is no function {function!r}")
        waiting_since = time.monotonic()
        with self._lock:
            call.started += time.monotonic() - waiting_since
            if self._is_closed:
                raise BadInput("that module has been released")
            try:
                outputs = self._attempt(call, partial(self._evaluate, function, argument, call))
            except ToolFailure as error:
                is_broken = error.failure.verdict in (Verdict.ERROR.wire, Verdict.CRASH.wire)
                if is_broken and function != "run" and error.failure.stage not in _FORWARD_STAGES:
                    self._try_forward(argument["inputs"], call, isinstance(error, WorkerCrashed))
                raise
        if (size := _size(outputs)) > MAX_TENSOR_BYTES:
            message = f"diffbench's own limit: outputs of {size >> 20:,} MiB do not fit in one call"
            raise ToolFailure(Verdict.UNSUPPORTED, message)
        return outputs

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._release()

    def _try_forward(self, feeds: object, call: Call, has_crashed: bool) -> None:
        """Raises the failure of the plain forward pass, for which no derivative is to blame."""
        untimed = Call(call.timeout_seconds, started=call.started)
        try:
            self._attempt(untimed, partial(self._evaluate, "run", feeds, untimed))
        except ToolFailure as error:
            is_no_excuse = has_crashed and error.failure.verdict == Verdict.UNSUPPORTED.wire
            # The derivative has used some of the time.
            if time.monotonic() < untimed.deadline and not is_no_excuse:
                raise error from None

    def _evaluate(self, function: str, argument: object, call: Call, worker: Worker) -> object:
        if (wanted := call.repetitions) is None:
            return worker.ask("evaluate", (function, argument), call, self._memory_limit)
        deadline = call.started + _REPEATING_SHARE * call.timeout_seconds
        request = function, argument, wanted.min_runs, wanted.min_seconds, deadline
        outputs, call.timings[function], call.peak_memory_bytes = worker.ask(
            "repeat", request, call, self._memory_limit
        )
        return outputs

    def _attempt(self, call: Call, task: Callable[[Worker], object]) -> object:
        """Tries once more in a fresh worker where a death may not be this model's doing."""
        try:
            worker = self._worker_for(call, self._isolated)
            was_fresh = worker.is_fresh
            return task(self._defined(worker, call))
        except (WorkerCrashed, WorkerKilled) as error:
            # An earlier model may have corrupted the heap. With less than half of the time left,
            # though, a second try would only turn the crash into a timeout.
            is_late = time.monotonic() > call.started + call.timeout_seconds / 2
            if is_late or (isinstance(error, WorkerCrashed) and was_fresh):
                raise
        except WorkerLost:
            pass
        try:
            return task(self._defined(self._worker_for(call, fresh=True), call))
        except WorkerLost as error:
            raise BenchFailure(f"a worker failed outside the compiler: {error}") from None

    def _worker_for(self, call: Call, fresh: bool) -> Worker:
        if self._worker is not None and self._worker.is_alive:
            return self._worker
        waiting_since = time.monotonic()
        worker = self._pool.acquire(fresh)
        # Restarting a zygote takes seconds, which are not the compiler's.
        call.started += time.monotonic() - waiting_since
        return worker

    def _defined(self, worker: Worker, call: Call) -> Worker:
        if worker is not self._worker:
            self._worker = worker
            call.timings.clear()
            # In a process that has run other models, memory says little about this one.
            is_gauged = self._isolated and call.repetitions is not None
            # A derivative is compiled apart, so a call for one has no use for the forward pass.
            request = self._definition, is_gauged, call.function not in _CAPABILITIES
            try:
                worker.ask("define", request, call, self._memory_limit)
            except Exception:
                self._release()
                raise
        return worker

    def _release(self) -> None:
        if self._worker is not None:
            self._pool.release(self._worker, reuse=not self._isolated)
            self._worker = None


def _size(value: object) -> int:
    if isinstance(value, list):
        return sum(map(_size, value))
    return value.nbytes if isinstance(value, np.ndarray) else 0
