"""The other end of a conversation in JSON lines: a command, or whoever started diffbench."""

import os
import queue
import signal
import subprocess
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

from diffbench.intermediary.bridge import json_text
from diffbench.intermediary.bridge.json_text import Garbled
from diffbench.sdk.environment import for_tools
from diffbench.sdk.wire import MAX_MESSAGE_BYTES

# For a peer to leave once its input is closed, and again once it is told to.
_GRACE_SECONDS = 1.0
_POLLS = 50


class Peer:
    """Each direction has a thread, so that a peer which neither reads nor writes blocks nobody."""

    # Such a peer is GradBench's intermediary. Any other is an eval or a tool.
    is_caller = True

    def __init__(self, source: IO[bytes], sink: IO[bytes]) -> None:
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        # Lines are read one ahead, or a peer that prints without end would fill the memory.
        self._room = threading.Semaphore()
        self._is_closed = False
        self._writer = threading.Thread(target=self._write, args=[sink], daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, args=[source], daemon=True).start()

    def send(self, fields: Mapping[str, object]) -> None:
        self._outbox.put(json_text.dump(fields) + b"\n")

    def receive(self, seconds: float | None = None) -> Any:
        """Raises EOFError once the peer has no more to say, TimeoutError, or Garbled."""
        try:
            line = self._inbox.get(timeout=None if seconds is None else max(seconds, 0))
        except queue.Empty:
            raise TimeoutError from None
        self._room.release()
        if not line:
            raise EOFError
        if len(line) > MAX_MESSAGE_BYTES:
            raise Garbled(f"it wrote a line of more than {MAX_MESSAGE_BYTES >> 30} GiB")
        return json_text.parse(line)

    def ending(self, seconds: float | None = _GRACE_SECONDS) -> str:
        """Closes its input, and says how it then ends. Empty for an orderly end, or none yet."""
        self._outbox.put(b"")
        self._writer.join(seconds)
        return ""

    def close(self) -> None:
        """Also ends a `receive` in another thread."""
        self._is_closed = True
        self._room.release()
        self._inbox.put(b"")
        self.ending()

    def _read(self, source: IO[bytes]) -> None:
        with source:
            while not self._is_closed and (line := source.readline(MAX_MESSAGE_BYTES + 1)):
                if not line.isspace():
                    self._inbox.put(line)
                    self._room.acquire()
        self._inbox.put(b"")

    def _write(self, sink: IO[bytes]) -> None:
        # A peer that has gone is noticed by its silence.
        with suppress(BrokenPipeError), sink:
            while line := self._outbox.get():
                sink.write(line)
                sink.flush()


class Process(Peer):
    is_caller = False

    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None) -> None:
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=for_tools(os.environ if environment is None else environment),
                # So that what it starts, such as a compiled kernel, can be stopped with it.
                start_new_session=True,
            )
        except OSError as error:
            raise Garbled(f"it could not be started: {error.strerror}") from None
        # The group is ended once: after that, its number may be another's.
        self._has_group = True
        self._ending_group = threading.Lock()
        assert self._process.stdin and self._process.stdout
        super().__init__(self._process.stdout, self._process.stdin)
        threading.Thread(target=self._sweep, daemon=True).start()

    def ending(self, seconds: float | None = _GRACE_SECONDS) -> str:
        self._outbox.put(b"")
        with suppress(subprocess.TimeoutExpired):
            if (status := self._process.wait(seconds)) < 0:
                return f"was ended by a signal ({signal.strsignal(-status)})"
            return f"exited with status {status}" if status else ""
        return ""

    def close(self) -> None:
        super().close()
        self._end_group()
        self.ending()

    def _sweep(self) -> None:
        """What a dead peer leaves running holds its output open, and would pass for a hang."""
        self._process.wait()
        # A filter such as `tee` may have a line still to pass on.
        time.sleep(_GRACE_SECONDS)
        self._end_group()

    def _end_group(self) -> None:
        # `docker run` passes SIGTERM on to its container, and may outlive a script that started it.
        with self._ending_group, suppress(ProcessLookupError, PermissionError):
            if self._has_group:
                self._has_group = False
                os.killpg(self._process.pid, signal.SIGTERM)
                for _ in range(_POLLS):
                    time.sleep(_GRACE_SECONDS / _POLLS)
                    os.killpg(self._process.pid, 0)
                os.killpg(self._process.pid, signal.SIGKILL)


class Peers:
    """Makes a service's peers, and sees to it that none outlives the service."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        caller: Sequence[int] = (),
    ) -> None:
        """`caller` holds the descriptors to read and write in place of a command's."""
        self._command = command
        self._environment = environment
        self._caller = caller
        self._live: weakref.WeakSet[Peer] = weakref.WeakSet()

    def open(self) -> Peer:
        if self._caller:
            peer = Peer(os.fdopen(self._caller[0], "rb"), os.fdopen(self._caller[1], "wb"))
        else:
            peer = Process(self._command, self._environment)
        self._live.add(peer)
        return peer

    def close(self) -> None:
        for peer in list(self._live):
            peer.close()
