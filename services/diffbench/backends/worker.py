"""A process that compiles and runs one model at a time, until the service kills it."""

from __future__ import annotations

import faulthandler
import mmap
import os
import re
import signal
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from diffbench.backends import channel, origins
from diffbench.backends.compiler import Compiler, Derivative, Runner
from diffbench.backends.derivatives import checked_request
from diffbench.backends.job import Job, StageFailed, Unsupported
from diffbench.backends.junk import junk_in_new_memory
from diffbench.backends.stopwatch import MemoryGauge, repeat
from diffbench.sdk.errors import BadInput

# Compilers quote whole modules and constants in their messages.
_MAX_MESSAGE_CHARACTERS = 4000
_MAX_DETAIL_CHARACTERS = 16000

# The arguments of a Job.
_Definition = tuple[bytes | str, str, dict[str, str], bool]


def serve(compiler: Compiler, connection: int, log: int, stage_file: int) -> None:
    """Answers (request, argument) with (kind, content, timings). `_Worker` lists the requests."""
    os.dup2(log, 2)
    faulthandler.enable(2)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    faulthandler.register(signal.SIGTERM, 2, chain=True)
    # If the machine runs out of memory before our limit is seen, the kernel should pick us.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # A program that the compiler starts must not hide our death by holding the socket open.
    os.set_inheritable(connection, False)
    service = socket.socket(fileno=connection)
    service.setblocking(True)
    worker = _Worker(compiler, mmap.mmap(stage_file, 0))
    while True:
        channel.send(service, worker.answer(service))


class _Worker:
    def __init__(self, compiler: Compiler, stage: mmap.mmap) -> None:
        self._compiler = compiler
        self._stage = stage
        self._job: Job | None = None
        self._runner: Runner | None = None
        # The latest, by its function, inputs, outputs and input shapes.
        self._derivative: tuple[object, Derivative] | None = None
        self._gauge: MemoryGauge | None = None
        self._requests: dict[str, Callable[[Any], Any]] = {
            "define": self._define,
            "evaluate": self._evaluate,
            "repeat": self._repeat,
        }

    def answer(self, service: socket.socket) -> tuple[str, Any, list[tuple[str, int]]]:
        content: Any
        try:
            request, argument = channel.receive(service)
            kind, content = "done", self._requests[request](argument)
        except StageFailed as failed:
            kind, content = self._failure(failed)
        except (Unsupported, channel.UnknownDtype) as error:
            stage = getattr(error, "stage", "run")
            kind, content = "unsupported", {"message": str(error), "stage": stage}
        except BadInput as error:
            kind, content = "bad-input", str(error)
        if self._job is None:
            return kind, content, []
        timings, self._job.timings = self._job.timings, []
        return kind, content, timings

    def _mark(self, stage: str, is_running: bool) -> None:
        channel.STAGE.pack_into(self._stage, 0, stage.encode(), is_running)

    def _define(self, arguments: tuple[_Definition, bool, bool]) -> None:
        definition, is_gauged, is_built = arguments
        self._mark("", False)
        self._job = self._runner = self._derivative = None
        os.ftruncate(2, 0)
        self._job = Job(*definition, self._mark)
        # A compiler that is given a model as bytes looks for external data here.
        os.chdir(self._job.data_directory)
        # The job's copies of the model are ours, so they are in hand before the gauge starts.
        self._gauge = MemoryGauge() if is_gauged else None
        if is_built:
            self._built()

    def _built(self) -> Runner:
        assert self._job is not None
        if self._runner is None:
            self._runner = self._compiler.build(self._job)
            if self._gauge:
                self._gauge.read()
        return self._runner

    def _bound(self, function: str, argument: object) -> Callable[[], list[Any]]:
        assert self._job is not None
        if function == "run":
            return partial(self._built(), self._job.checked_feeds(argument))
        feeds, seeds, wrt, of = checked_request(
            self._job, function, argument, lambda feeds: self._built()(feeds)
        )
        key = function, wrt, of, [getattr(feed, "shape", None) for feed in feeds.values()]
        if self._derivative is None or self._derivative[0] != key:
            self._derivative = key, getattr(self._compiler, function)(self._job, wrt, of)
            if self._gauge:
                self._gauge.read()
        return partial(self._derivative[1], feeds, seeds)

    def _evaluate(self, arguments: tuple[str, object]) -> Any:
        assert self._job is not None
        call = self._bound(*arguments)
        with junk_in_new_memory(self._job):
            return _portable(call())

    def _repeat(
        self, arguments: tuple[str, object, int, float, float]
    ) -> tuple[Any, list[int], int]:
        """The outputs, the samples and the peak memory."""
        assert self._job is not None
        gauge, run = self._gauge, self._bound(*arguments[:2])
        if gauge:
            # The message that brought the inputs was a second copy of them.
            gauge.resume()
        outputs, samples = repeat(run, self._job, arguments[0], gauge, *arguments[2:])
        return _portable(outputs), samples, gauge.peak if gauge else 0

    def _failure(self, failed: StageFailed) -> tuple[str, dict[str, str]]:
        assert self._job is not None
        compiler, error = self._compiler, failed.error
        message = f"{type(error).__name__}: {error}".strip()
        is_refusal = re.search(compiler.refusal_pattern(), message)
        fields = {
            "stage": failed.stage,
            "message": message[:_MAX_MESSAGE_CHARACTERS],
            "detail": "".join(traceback.format_exception(error))[-_MAX_DETAIL_CHARACTERS:],
            "origin": compiler.origin(error) or origins.of_exception(error, compiler.packages),
            "node": compiler.node(error, self._job),
        }
        # Protobuf takes only valid UTF-8.
        fields = {key: text.encode(errors="replace").decode() for key, text in fields.items()}
        return "unsupported" if is_refusal else "error", fields


def _portable(output: Any) -> Any:
    if output is None:
        return None
    if isinstance(output, list | tuple):
        return [_portable(item) for item in output]
    if isinstance(output, dict):
        raise Unsupported("diffbench's own limit: the tool ran, but no map output can be returned")
    if not isinstance(output, np.ndarray | np.generic | int | float):
        raise Unsupported(f"an output of type {type(output).__name__} cannot be returned")
    array = np.asarray(output)
    if array.dtype.kind in "OS" and not all(isinstance(item, str) for item in array.flat):
        raise Unsupported("an output that holds neither numbers nor text cannot be returned")
    if array.dtype.names:
        raise Unsupported(f"an output of type {array.dtype} cannot be returned")
    return array
