import pytest

from diffbench.sdk import blobs
from diffbench.sdk.errors import BadInput
from diffbench.v1.blob_pb2 import BlobChunk

CONTENT = bytes(range(256)) * 10_000


def test_a_blob_arrives_in_chunks_and_a_repeated_chunk_does_no_harm():
    digest = blobs.digest_of(CONTENT)
    first, *rest = blobs.chunks(digest, CONTENT)
    with blobs.BlobStore() as store:
        assert store.put(first) == store.put(first) == blobs.CHUNK_BYTES
        with pytest.raises(blobs.MissingBlob):
            store.path(digest)
        for chunk in rest:
            store.put(chunk)
        assert store.path(digest).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("chunk", "reason"),
    [
        (BlobChunk(digest="0" * 64, size=1, data=b"x"), "another digest"),
        (BlobChunk(digest="../escape", size=1, data=b"x"), "not a SHA-256"),
        (BlobChunk(digest="0" * 64, size=1 << 50), "passes the limit"),
    ],
)
def test_a_bad_chunk_leaves_nothing(chunk, reason):
    with blobs.BlobStore() as store:
        with pytest.raises(BadInput, match=reason):
            store.put(chunk)
        assert not list(store.directory.iterdir())
