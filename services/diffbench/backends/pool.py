"""Workers as the service sees them: watched while they work, and reused while they stay small."""

import os
import select
import signal
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any

import psutil

from diffbench.backends import channel, origins
from diffbench.backends.compiler import Compiler
from diffbench.backends.processes import Zygote, ZygoteGone, open_log, tail
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.tool import Call, ToolFailure
from diffbench.sdk.verdicts import Verdict

# An allocation loop gains some tens of megabytes between two looks.
_WATCH_MILLISECONDS = 20
# Compilers leak and cache. Forking again is cheap beside the hundreds of models that fill this.
_MAX_GROWTH_BYTES = 256 << 20
# Enough for every job of a campaign to find a warm worker; more are left over from a burst.
_MAX_IDLE_WORKERS = 2 * (os.cpu_count() or 1)
_MAX_LOG_BYTES = 16 << 20
_STACK_DUMP_MILLISECONDS = 200
# For a message that has begun to move, between processes that are doing nothing else.
_TRANSFER_SECONDS = 60
_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
# From a kernel that is short of memory, which any process may have used, or from a shutdown.
_KILLS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
# Of a worker that an exception ended.
_RAISED = 1
# Those in which generated code runs.
_RUNNING_STAGES = ("run", "gradient", "tangent")


class WorkerLost(Exception):
    """The worker ended while the compiler was not at work, or together with its zygote."""


class WorkerCrashed(ToolFailure):
    """The worker ended by itself while the compiler was at work."""


class WorkerKilled(ToolFailure):
    """Something that may not be the compiler ended the worker's job. It accuses nobody."""


class Worker:
    def __init__(self, zygote: Zygote) -> None:
        self.zygote = zygote
        self.is_alive = True
        self.is_fresh = True
        self._log = open_log()
        self._stage = tempfile.TemporaryFile()  # noqa: SIM115  (closed by `stop`)
        self._stage.truncate(channel.STAGE.size)
        self._socket, theirs = socket.socketpair()
        with theirs:
            pid = zygote.fork([theirs.fileno(), self._log.fileno(), self._stage.fileno()])
        self._socket.settimeout(_TRANSFER_SECONDS)
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self._process = psutil.Process(pid)
        self._first_size = self._resting_size = self._size()

    def ask(self, request: str, argument: object, call: Call, memory_limit: int) -> Any:
        try:
            channel.send(self._socket, (request, argument))
            while not self._readable.poll(_WATCH_MILLISECONDS):
                self._enforce_limits(call, memory_limit)
            kind, content, timings = channel.receive(self._socket)
        except (EOFError, OSError):
            raise self._death() from None
        for name, nanoseconds in timings:
            call.record(name, nanoseconds)
        if kind == "bad-input":
            raise BadInput(content)
        if kind != "done":
            raise ToolFailure(Verdict(kind), **content)
        return content

    def rest(self) -> bool:
        """Ends the work on one module, and says whether the worker is fit for another."""
        self.is_fresh = False
        self._resting_size = self._size()
        return self.is_alive and self._resting_size - self._first_size < _MAX_GROWTH_BYTES

    def stop(self) -> int | None:
        """Returns the exit status, unless the zygote took that with it."""
        if not self.is_alive:
            return None
        self.is_alive = False
        try:
            return self.zygote.reap(self._process.pid)
        except ZygoteGone:
            return None
        finally:
            for resource in (self._socket, self._log, self._stage):
                resource.close()

    def _size(self) -> int:
        try:
            return self._process.memory_info().rss
        except psutil.Error:
            return 0

    def _latest_stage(self) -> tuple[str, bool]:
        name, is_running = channel.STAGE.unpack(
            os.pread(self._stage.fileno(), channel.STAGE.size, 0)
        )
        return name.decode(), is_running

    def _enforce_limits(self, call: Call, memory_limit: int) -> None:
        if self._size() - self._resting_size > memory_limit:
            limit = f"{memory_limit / 2**20:.0f} MiB"
            raise self._halt(Verdict.CRASH, f"exceeded the memory limit of {limit}")
        if time.monotonic() > call.deadline:
            raise self._halt(Verdict.TIMEOUT, f"no answer within {call.timeout_seconds:g} s")
        if os.fstat(self._log.fileno()).st_size > _MAX_LOG_BYTES:
            self._log.truncate(0)

    def _halt(self, verdict: Verdict, message: str) -> ToolFailure:
        """There is no origin: where a limit happens to strike differs from run to run."""
        stage, is_running = self._latest_stage()
        # The worker answers this signal by writing its Python stack.
        with suppress(psutil.Error):
            self._process.send_signal(signal.SIGTERM)
        self._readable.poll(_STACK_DUMP_MILLISECONDS)
        detail = tail(self._log)
        self.stop()
        if not is_running:
            verdict, message = Verdict.UNSUPPORTED, f"{message}, while diffbench was moving data"
        return ToolFailure(verdict, message, stage=stage, detail=detail)

    def _death(self) -> Exception:
        (stage, is_running), stderr = self._latest_stage(), tail(self._log)
        status = self.stop()
        if status is None:
            return WorkerLost("its zygote died")
        # Between stages only Python of ours runs, so a fault there is the compiler's too: in a
        # destructor, or on a heap that it corrupted.
        if not is_running and not (stage and -status in _FAULTS):
            last_words = stderr.splitlines()[-1:]
            # Generated code may have damaged what we read, and one model must not end a campaign.
            if status == _RAISED and stage in _RUNNING_STAGES:
                message = ": ".join(["diffbench could not read the outputs", *last_words])
                return WorkerKilled(Verdict.UNSUPPORTED, message, stage=stage, detail=stderr)
            return WorkerLost(": ".join([_describe_exit(status), *last_words]))
        if -status in _KILLS:
            cause = "from outside, as when the machine runs out of memory or shuts down"
            message = f"diffbench's own limit: its worker was {_describe_exit(status)} {cause}"
            return WorkerKilled(Verdict.UNSUPPORTED, message, stage=stage)
        origin = origins.of_crash(stderr, self.zygote.compiler.packages)
        return WorkerCrashed(
            Verdict.CRASH, _describe_exit(status), stage=stage, detail=stderr, origin=origin
        )


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {member.value: member.name for member in signal.Signals}
    return f"killed by {names.get(-status, f'signal {-status}')}"


class Pool:
    """Grows with the number of modules that are live at once."""

    def __init__(self, compiler: Compiler, zygote: Zygote | None = None) -> None:
        """Without a zygote, it starts one for the first worker."""
        self.compiler = compiler
        self._python = zygote.python if zygote else sys.executable
        self._zygote = zygote
        self._idle: list[Worker] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def acquire(self, fresh: bool) -> Worker:
        with self._lock:
            if self._is_closed:
                raise BenchFailure(f"{self.compiler.name} is shutting down")
            if self._zygote is None or not self._zygote.is_alive():
                self._zygote = self._started()
            if self._idle and not fresh:
                return self._idle.pop()
            zygote = self._zygote
        try:
            return Worker(zygote)
        except (ZygoteGone, psutil.Error):
            raise WorkerLost("its zygote died") from None
        except OSError as error:
            raise WorkerLost(str(error)) from None

    def release(self, worker: Worker, reuse: bool) -> None:
        if reuse and worker.rest():
            with self._lock:
                if worker.zygote is self._zygote and len(self._idle) < _MAX_IDLE_WORKERS:
                    self._idle.append(worker)
                    return
        worker.stop()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._stop_all()

    def _stop_all(self) -> None:
        while self._idle:
            self._idle.pop().stop()
        if self._zygote:
            self._zygote.close()

    def _started(self) -> Zygote:
        self._stop_all()
        try:
            zygote = Zygote(self.compiler, self._python)
            zygote.greeting()
        except (BadInput, OSError) as error:
            raise BenchFailure(str(error)) from None
        return zygote
