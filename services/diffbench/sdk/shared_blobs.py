"""The intermediary's blobs, as the services that were started beside it see them.

Reading them in place spares each service a transfer, a second hash and a copy on disk. Only the
intermediary writes there, and a file has a digest for its name only once it is whole and verified.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from diffbench.sdk.blobs import MissingBlob, blob_file
from diffbench.sdk.environment import BLOB_FOLDER
from diffbench.v1.blob_pb2 import BlobChunk


@dataclass(frozen=True)
class SharedBlobs:
    directory: Path

    @classmethod
    def at_hand(cls) -> Self | None:
        return cls(Path(folder)) if (folder := os.environ.get(BLOB_FOLDER)) else None

    def path(self, digest: str) -> Path:
        if not (path := blob_file(self.directory, digest)).exists():
            raise MissingBlob(digest)
        return path

    def put(self, chunk: BlobChunk) -> int:
        return self.path(chunk.digest).stat().st_size
