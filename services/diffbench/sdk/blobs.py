"""Files named by their content, which travel in chunks."""

import hashlib
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Self

from diffbench.sdk.errors import BadInput
from diffbench.v1.blob_pb2 import BlobChunk

# A 32 MB echo is three times as fast in chunks of this size as in one message.
CHUNK_BYTES = 1 << 20
MAX_BLOB_BYTES = 64 << 30
# A long-lived service would otherwise keep every model that it was ever sent.
_IDLE_SECONDS = 6 * 3600
_DIGEST = re.compile(r"[0-9a-f]{64}")

Content = bytes | Path


class MissingBlob(BadInput):
    def __init__(self, digest: str) -> None:
        super().__init__(f"blob {digest} has not been uploaded")


def digest_of(content: Content) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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


class BlobStore:
    """A private temporary folder in which every file's name is its verified digest."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(
            prefix="diffbench-blobs-", ignore_cleanup_errors=True
        )
        self.directory = Path(self._folder.name)
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._folder.cleanup()

    def path(self, digest: str) -> Path:
        path = self._named(digest)
        if not path.exists():
            raise MissingBlob(digest)
        path.touch()
        return path

    def put(self, chunk: BlobChunk) -> int:
        """Returns the bytes held so far. A chunk at any other offset than that is dropped."""
        whole = self._named(chunk.digest)
        if not 0 <= chunk.size <= MAX_BLOB_BYTES:
            raise BadInput(f"a blob of {chunk.size} bytes passes the limit of {MAX_BLOB_BYTES}")
        with self._lock:
            if whole.exists():
                return self.path(chunk.digest).stat().st_size
            if chunk.offset == 0:
                self._evict_idle()
            partial = whole.with_suffix(".partial")
            with partial.open("ab") as file:
                if file.tell() == chunk.offset:
                    file.write(chunk.data)
                held = file.tell()
            if held >= chunk.size:
                if digest_of(partial) != chunk.digest:
                    partial.unlink()
                    raise BadInput(f"the bytes sent for blob {chunk.digest} have another digest")
                partial.rename(whole)
            return held

    def _named(self, digest: str) -> Path:
        if not _DIGEST.fullmatch(digest):
            raise BadInput(f"{digest!r} is not a SHA-256 digest")
        return self.directory / digest

    def _evict_idle(self) -> None:
        for path in self.directory.iterdir():
            if time.time() - path.stat().st_mtime > _IDLE_SECONDS:
                path.unlink()
