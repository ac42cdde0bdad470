import gzip
import os
import unicodedata

import numpy as np
import onnx
import pytest

from diffbench.sdk.errors import BadInput
from diffbench.sdk.model_files import model_paths, read_model
from diffbench.sdk.suites import read_suites

WEIGHTS = np.float32([1, 2]).tobytes()
NFC, NFD = (unicodedata.normalize(form, "pöids é") for form in ("NFC", "NFD"))


@pytest.fixture
def external(write_model):
    """A model that names `location`, and weights that are saved under `name`."""

    def write(location, name, content=WEIGHTS, offset="0"):
        path = write_model("g () => (float[2] y) { y = Neg(w) }")
        model = onnx.load(path)
        tensor = model.graph.initializer.add(name="w", dims=[2], data_type=1, data_location=1)
        for key, value in {"location": location, "offset": offset, "length": "8"}.items():
            tensor.external_data.add(key=key, value=value)
        path.write_bytes(model.SerializeToString())
        (path.parent / name).parent.mkdir(exist_ok=True)
        (path.parent / name).write_bytes(content)
        return path

    return write


@pytest.mark.parametrize(("location", "name"), [(NFC, NFD), (NFD, NFC), ("sub\\w", "sub/w")])
def test_a_location_from_another_system_is_found(external, location, name):
    clean = read_model(external("w", "w")).model
    assert read_model(external(location, name)).model == clean


def test_a_location_need_not_be_utf8(external):
    path = external("wQ", os.fsdecode(b"w\xe9"))
    path.write_bytes(path.read_bytes().replace(b"wQ", b"w\xe9"))
    assert [file.read_bytes() for file in read_model(path).data.values()] == [WEIGHTS]


def test_an_accent_is_found_in_a_locale_that_lacks_it(cli, external):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0"}
    done = cli("scaffold", external(NFC, NFC), **ascii_only)
    assert done.returncode == 0, done.stderr


def test_a_model_is_reported_under_its_name_in_such_a_locale(write_model):
    as_python_holds_it = "é.onnx".encode().decode("ascii", "surrogateescape")
    path = write_model("g (float x) => (float y) { y = Neg(x) }", as_python_holds_it)
    assert read_model(path).name.endswith("/é.onnx")


def test_a_model_beside_data_sets_may_have_any_name(cli, write_model):
    path = write_model("g (float[1] x) => (float[1] y) { y = Neg(x) }", "zoo/net/net-v1-7.onnx")
    path.with_name("._net-v1-7.onnx").write_bytes(b"macOS")
    (path.parent / "test_data_set_0").mkdir()
    for name, value in (("input_0.pb", 1), ("output_0.pb", -1)):
        tensor = onnx.numpy_helper.from_array(np.float32([value]))
        onnx.save_tensor(tensor, path.parent / "test_data_set_0" / name)
    assert model_paths(cli.folder / "zoo") == model_paths(path.parent) == [path.parent]
    assert [list(parts) for parts in read_model(path.parent).data_sets] == [["inputs", "outputs"]]
    assert cli("scaffold", "zoo").returncode == 0
    (case,) = read_suites([cli.folder / "suite.toml"]).cases
    assert case.name == "net-v1-7" and case.outputs


@pytest.mark.parametrize(
    ("content", "offset", "cause"),
    [
        (b"version https://git-lfs.example/spec/v1", "0", "w.bin: this is a Git LFS pointer"),
        (WEIGHTS, "4", "w.bin: the external data is truncated: 8 of 12 bytes"),
        (WEIGHTS * 2, "-12", "w.bin: .*'-12'.* as an offset"),
    ],
)
def test_what_is_not_the_weights_is_not_read_as_them(external, content, offset, cause):
    with pytest.raises(BadInput, match=cause):
        read_model(external("w.bin", "w.bin", content, offset))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04\x14\x00", "zip archive"),
        (gzip.compress(b"model", mtime=0), "gzip"),
        (b"\x14\x00\x00\x00ORTM", "ONNX Runtime's own format"),
    ],
    ids=["zip", "gzip", "ort"],
)
def test_another_format_is_named(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(BadInput, match=cause):
        read_model(tmp_path / "m.onnx")
