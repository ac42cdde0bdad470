import pytest

from diffbench.sdk import blobs
from diffbench.sdk.errors import BadInput, BenchFailure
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


def upload(store, content):
    for chunk in blobs.chunks(digest := blobs.digest_of(content), content):
        store.put(chunk)
    return digest


@pytest.fixture
def small_store(monkeypatch):
    """It has room for 4 MiB."""
    monkeypatch.setenv("DIFFBENCH_BLOB_GIB", str(4 / 1024))
    with blobs.BlobStore() as store:
        yield store


@pytest.mark.parametrize("data", [b"", b"x"])
def test_an_upload_that_was_given_up_takes_no_room_for_what_it_never_sent(small_store, data):
    small_store.put(BlobChunk(digest="0" * 64, size=4 << 20, data=data))
    assert small_store.path(upload(small_store, CONTENT)).read_bytes() == CONTENT
    with pytest.raises(BenchFailure, match="no room for an upload of 2 MiB"):
        small_store.put(blobs.probe("1" * 64, CONTENT))


def test_an_old_blob_makes_room_only_for_bytes_that_arrive(small_store, monkeypatch):
    monkeypatch.setattr(blobs, "_RECENT_SECONDS", 0)
    old = small_store.path(upload(small_store, CONTENT))
    small_store.put(BlobChunk(digest="0" * 64, size=4 << 20))
    assert old.exists()
    new = small_store.path(upload(small_store, CONTENT[1:]))
    assert new.exists() and not old.exists()


def test_of_two_uploads_that_do_not_both_fit_one_is_refused(small_store):
    first, second = (list(blobs.chunks(blobs.digest_of(c), c)) for c in (CONTENT, CONTENT[1:]))
    for chunk in (first[0], second[0], first[1]):
        small_store.put(chunk)
    with pytest.raises(BenchFailure, match="no room"):
        small_store.put(second[1])
    small_store.put(first[2])
    assert list(small_store.directory.iterdir()) == [small_store.path(first[0].digest)]
