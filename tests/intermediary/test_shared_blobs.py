import tempfile
from pathlib import Path

import pytest
from benchmarks import specimens

from diffbench.intermediary.launcher import local_bench
from diffbench.sdk.blobs import MissingBlob, digest_of
from diffbench.sdk.errors import BadInput
from diffbench.sdk.model_files import read_model
from diffbench.sdk.shared_blobs import SharedBlobs
from diffbench.sdk.values import decode_struct


def test_a_local_bench_holds_one_copy_of_an_upload(tmp_path, monkeypatch):
    model = read_model(specimens.perceptron(tmp_path / "model.onnx", 2, 8))
    # A socket's path is short.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        with local_bench(["check"], ["onnxruntime"], database=str(tmp_path / "db")) as client:
            run = client.run("check", ["onnxruntime"], {"models": [client.upload_model(model)]})
            (report,) = (decode_struct(event.report) for event in run if event.HasField("report"))
            copies = list(Path(folder).rglob(digest_of(model.model)))
    assert report["tools"]["onnxruntime"]["verdict"] == "ok"
    assert len(copies) == 1


def test_only_a_whole_blob_can_be_named(tmp_path):
    digest, blobs = digest_of(b"weights"), SharedBlobs(tmp_path / "blobs")
    blobs.directory.mkdir()
    (blobs.directory / f"{digest}.partial").write_bytes(b"wei")
    (tmp_path / "other").touch()
    with pytest.raises(MissingBlob):
        blobs.path(digest)
    with pytest.raises(BadInput, match="not a SHA-256"):
        blobs.path("../other")
