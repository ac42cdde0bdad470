"""Keeps other work away from what is being timed."""

import asyncio
import fcntl
import os
import zlib
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from diffbench.intermediary.patience import remarking
from diffbench.sdk.errors import BenchFailure

_POLL_SECONDS = 0.1


def _lock_paths() -> list[str]:
    """Not under TMPDIR, which the launcher makes private. A home may be shared by many hosts."""
    at_home = os.path.expanduser(f"~/.diffbench-{os.uname().nodename}.lock")  # noqa: PTH111
    return [f"/tmp/diffbench-{os.getuid()}.lock", at_home]


def _own_file(paths: Sequence[str]) -> int:
    """Anyone can take a name in /tmp first, and the user can then neither trust nor remove it."""
    for path in paths:
        with suppress(OSError):
            file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            if os.fstat(file).st_uid == os.geteuid():
                return file
            os.close(file)
    raise BenchFailure(f"cannot make a lock file of your own at {' or '.join(paths)}")


class HostLock:
    """Extends a gate to this user's other benches on the host that name the same queue.

    It locks two bytes of one empty file, so it ends with the process, however that ends.
    """

    def __init__(self, queue: str) -> None:
        self._file = _own_file(_lock_paths())
        self._room = 2 * zlib.crc32(os.fsencode(queue))
        # Whoever waits for the room holds this, so that nobody slips past.
        self._door = self._room + 1

    def close(self) -> None:
        os.close(self._file)

    async def acquire(self, is_alone: bool) -> None:
        await self._lock(self._door, fcntl.LOCK_EX)
        try:
            await self._lock(self._room, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, self._door)

    def release(self) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, self._room)

    async def _lock(self, byte: int, kind: int) -> None:
        # A thread that blocked on the lock could not be cancelled.
        while True:
            try:
                fcntl.lockf(self._file, kind | fcntl.LOCK_NB, 1, byte)
                return
            except (BlockingIOError, PermissionError):
                await asyncio.sleep(_POLL_SECONDS)


class Gate:
    """Lets many in together, or one alone. They enter as they came, so nobody is starved."""

    def __init__(self, host: HostLock | None = None) -> None:
        self._host = host
        self._entrance = asyncio.Lock()
        self._empty = asyncio.Event()
        self._empty.set()
        self._inside = 0

    @asynccontextmanager
    async def turn(
        self, is_alone: bool = False, on_delay: Callable[[], object] | None = None
    ) -> AsyncIterator[None]:
        with remarking(on_delay):
            await self.enter(is_alone)
        try:
            yield
        finally:
            self.leave()
            if is_alone:
                self._entrance.release()

    async def enter(self, is_alone: bool = False) -> None:
        await self._entrance.acquire()
        try:
            if is_alone:
                await self._empty.wait()
            if self._host:
                await self._host.acquire(is_alone)
        except BaseException:
            self._entrance.release()
            raise
        self.join()
        if not is_alone:
            self._entrance.release()

    def join(self) -> None:
        """Enters at once. For work that is handed on by someone who is inside."""
        self._inside += 1
        self._empty.clear()

    def leave(self) -> None:
        self._inside -= 1
        if not self._inside:
            self._empty.set()
            if self._host:
                self._host.release()
