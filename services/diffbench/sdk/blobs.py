"""Files named by their content, which travel in chunks."""

import hashlib
import mmap
import re
import shutil
import tempfile
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import Self

from diffbench.sdk.environment import number_in
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.v1.blob_pb2 import BlobChunk

# A 32 MB echo is three times as fast in chunks of this size as in one message.
CHUNK_BYTES = 1 << 20
MAX_BLOB_BYTES = 64 << 30
# A long-lived service would otherwise keep every model that it was ever sent.
_IDLE_SECONDS = 6 * 3600
# One that was used this recently may be about to be read, so it is not dropped even to make room.
_RECENT_SECONDS = 600
_CAPACITY = "DIFFBENCH_BLOB_GIB"
# What the smallest blob counts for, which bounds their number.
_LEAST_BYTES = 256 << 10
_DIGEST = re.compile(r"[0-9a-f]{64}")
# A neighbouring byte may look like a digit, so matches overlap.
_DIGESTS = re.compile(f"(?=({_DIGEST.pattern}))")

Content = bytes | Path
Buffer = bytes | mmap.mmap


class MissingBlob(BadInput):
    def __init__(self, digest: str) -> None:
        super().__init__(f"blob {digest} has not been uploaded")


def digest_of(content: Content) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def mapped(path: Path) -> Buffer:
    """A file's content, with no copy of it made. An empty file cannot be mapped."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""


def blob_file(directory: Path, digest: str) -> Path:
    if not _DIGEST.fullmatch(digest):
        raise BadInput(f"{digest!r} is not a SHA-256 digest")
    return directory / digest


def probe(digest: str, content: Content) -> BlobChunk:
    """The chunk that asks how much of a blob the receiver holds."""
    size = len(content) if isinstance(content, bytes) else content.stat().st_size
    return BlobChunk(digest=digest, size=size)


def chunk_at(digest: str, content: Content, offset: int) -> BlobChunk:
    chunk = probe(digest, content)
    chunk.offset = offset
    if isinstance(content, bytes):
        chunk.data = content[offset : offset + CHUNK_BYTES]
    else:
        with content.open("rb") as file:
            file.seek(offset)
            chunk.data = file.read(CHUNK_BYTES)
    return chunk


def chunks(digest: str, content: Content) -> Iterator[BlobChunk]:
    """At least one chunk, so that an empty blob arrives too."""
    for offset in range(0, max(probe(digest, content).size, 1), CHUNK_BYTES):
        yield chunk_at(digest, content, offset)


@dataclass
class _Entry:
    size: int
    used_at: float
    held: int = 0
    # None once the blob is whole.
    hasher: "hashlib._Hash | None" = field(default_factory=hashlib.sha256)

    @property
    def cost(self) -> int:
        """Only what has arrived counts, since an upload may be given up at any point."""
        return max(self.held, _LEAST_BYTES)


class BlobStore:
    """A private temporary folder in which every file's name is its verified digest."""

    def __init__(self, shared: Path | None = None) -> None:
        """Takes over `shared`, an empty folder that other services may read."""
        self._capacity = int(number_in(_CAPACITY, MAX_BLOB_BYTES >> 30) * 2**30)
        self.directory = shared or Path(tempfile.mkdtemp(prefix="diffbench-blobs-"))
        self._lock = threading.Lock()
        # The one that was used longest ago comes first.
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._cost = 0
        self._kept: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)

    def path(self, digest: str) -> Path:
        path = blob_file(self.directory, digest)
        with self._lock:
            if not (entry := self._use(digest)) or entry.hasher:
                raise MissingBlob(digest)
        return path

    @contextmanager
    def keeping(self, message: bytes) -> Iterator[None]:
        """No blob whose digest stands in `message` is dropped meanwhile."""
        digests = Counter(set(_DIGESTS.findall(message.decode("latin-1"))))
        with self._lock:
            self._kept += digests
        try:
            yield
        finally:
            with self._lock:
                self._kept -= digests

    def put(self, chunk: BlobChunk) -> int:
        """Returns the bytes held so far. A chunk at any other offset than that is dropped."""
        whole = blob_file(self.directory, chunk.digest)
        if not 0 <= chunk.size <= MAX_BLOB_BYTES:
            raise BadInput(f"a blob of {chunk.size} bytes passes the limit of {MAX_BLOB_BYTES}")
        with self._lock:
            entry = self._use(chunk.digest)
            if entry and entry.hasher and entry.size != chunk.size:
                self._drop(chunk.digest)
                entry = None
            if not entry:
                entry = self._entries[chunk.digest] = _Entry(chunk.size, time.monotonic())
                self._cost += entry.cost
            if not entry.hasher:
                return entry.held
            partial, data = whole.with_suffix(".partial"), chunk.data
            self._make_room(chunk.digest, len(data))
            if entry.held != chunk.offset:
                return entry.held
            try:
                with partial.open("ab") as file:
                    file.write(data)
            except OSError as error:
                self._drop(chunk.digest)
                raise BenchFailure(f"cannot keep an upload: {error.strerror}") from None
            entry.hasher.update(data)
            self._cost -= entry.cost
            entry.held += len(data)
            self._cost += entry.cost
            if entry.held >= entry.size:
                if entry.held > entry.size or entry.hasher.hexdigest() != chunk.digest:
                    self._drop(chunk.digest)
                    raise BadInput(f"the bytes sent for blob {chunk.digest} have another digest")
                partial.rename(whole)
                entry.hasher = None
            return entry.held

    def _use(self, digest: str) -> _Entry | None:
        if entry := self._entries.get(digest):
            entry.used_at = time.monotonic()
            self._entries.move_to_end(digest)
        return entry

    def _make_room(self, upload: str, arriving: int) -> None:
        """For the bytes that are arriving. Refuses a blob as soon as the whole will not fit."""
        now, entry = time.monotonic(), self._entries[upload]
        whole, soon = (max(size, _LEAST_BYTES) for size in (entry.size, entry.held + arriving))
        free = shutil.disk_usage(self.directory).free
        room = min(self._capacity - self._cost + entry.cost, free + entry.held)
        doomed = []
        for digest, old in self._entries.items():
            idle = now - old.used_at
            if old is entry or idle < (_IDLE_SECONDS if whole <= room else _RECENT_SECONDS):
                break
            if digest not in self._kept:
                if room < soon or idle >= _IDLE_SECONDS:
                    doomed.append(digest)
                room += old.cost
        if whole > room:
            self._drop(upload)
            raise BenchFailure(
                f"no room for an upload of {entry.size / 2**20:,.0f} MiB: "
                f"{max(room, 0) >> 20:,} MiB are left by the disk and by {_CAPACITY}"
            )
        for digest in doomed:
            self._drop(digest)

    def _drop(self, digest: str) -> None:
        self._cost -= self._entries.pop(digest).cost
        for suffix in ("", ".partial"):
            (self.directory / f"{digest}{suffix}").unlink(missing_ok=True)
