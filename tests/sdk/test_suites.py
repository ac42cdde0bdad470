import uuid

import numpy as np
import onnx
import pytest

from diffbench.sdk.errors import BadInput
from diffbench.sdk.suites import read_suites

MODEL, INPUT, OTHER = (str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))) for n in range(3))
GRAPH = "g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }"
SUITE = f"""\
[[case]]
name = "première"
devices = ["cpu"]
model.id = "{MODEL}"
model.path = "models/m.onnx"
input.id = "{INPUT}"
input.files = ["x.npy"]
"""
SECOND = SUITE.replace("première", "second")


@pytest.fixture
def read(tmp_path, write_model):
    write_model(GRAPH, "models/m.onnx")
    np.save(tmp_path / "x.npy", np.float32([3, 4]))

    def read(text, encoding="utf-8"):
        (tmp_path / "suite.toml").write_bytes(text.encode(encoding))
        return read_suites([tmp_path / "suite.toml"]).cases

    return read


def test_a_file_saved_on_windows_gives_the_same_cases(read):
    windows = SUITE.replace("\n", "\r\n").replace('"models/m.onnx"', r"'models\m.onnx'")
    assert read(windows.replace(MODEL, MODEL.upper()), "utf-8-sig") == read(SUITE)
    with pytest.raises(BadInput, match="saved as UTF-8"):
        read(SUITE, "utf-16")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("devices", "device", "case 1: unknown key 'device'; did you mean 'devices'?"),
        ("model.path", "model.pth", "case 1: model: unknown key 'pth'; did you mean 'path'?"),
        ("[[case]]", "[[cases]]", "unknown key 'cases'; did you mean 'case'?"),
        ("input.files", "input.zzz", "unknown key 'zzz'; expected one of id, files, seed, dims"),
        ('"cpu"', '"cdua"', "unknown device 'cdua'; did you mean 'cuda'?"),
        ('["cpu"]', "[]", "case 1: devices: Expected `array` of length >= 1"),
        ("model.id", "#", "case 1: model: missing key `id`"),
        (INPUT, "7", "case 1: input.id: Invalid UUID"),
        ("models/m", r"models\m", "(at line 5, column 23); write a path with /"),
        ("models/m", r"models\t", "holds an escape"),
        ("x.npy", "gone.npy", "gone.npy: No such file"),
        ("devices =", "identifiers.tool_id = 'x' #", "the identifier tool_id is diffbench's own"),
        (SUITE, "# nothing", "it has no [[case]]"),
        (SUITE, SUITE + SUITE.replace(INPUT, OTHER), "two cases have the name 'première'"),
        (SUITE, SUITE + SECOND, "cases 'première' and 'second' have the same IDs"),
        (SUITE, SUITE + SECOND + "input.seed = 1", f"the ID {INPUT} stands for two things"),
        (INPUT, MODEL, f"the ID {MODEL} stands for two things"),
    ],
)
def test_a_mistake_is_named(read, right, wrong, message):
    with pytest.raises(BadInput, match=r"suite\.toml: ") as refusal:
        read(SUITE.replace(right, wrong))
    assert message in str(refusal.value)


def test_cases_may_share_a_model(read):
    first, second = read(SUITE + SECOND.replace(INPUT, OTHER))
    assert (first.model_id, first.model) == (second.model_id, second.model)


def test_contents_follow_the_bytes_even_of_external_data(read, tmp_path):
    def changed():
        nonlocal contents
        old, contents = contents, dict(read(text)[0].benchmark().contents)
        return [key for key in contents if contents[key] != old.get(key)]

    text = f'{SUITE}expected_output = {{ id = "{OTHER}", files = {{ y = "y.npy" }} }}'
    path, contents = tmp_path / "models/m.onnx", {}
    model = onnx.load(path)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    np.save(tmp_path / "y.npy", np.float32([3, 8]))
    assert len(changed()) == 3
    assert changed() == []
    np.float32([1, 3]).tofile(tmp_path / "models/w.bin")
    assert changed() == ["model_id"]
    for file, key in (("x.npy", "input_id"), ("y.npy", "expected_output_id")):
        np.save(tmp_path / file, np.float32([0, 0]))
        assert changed() == [key]
