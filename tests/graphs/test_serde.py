import numpy as np
import onnx
import pytest

from diffbench.graphs.ir import Port
from diffbench.graphs.serde import from_model, to_model
from diffbench.graphs.settings import GeneratorSettings, operator_set
from diffbench.graphs.strategies.dice import generate

WEIGHTED = "(float[N,?] x) => (float[N,2] y) <float[2] w = {1, 2}> { y = Add(x, w) }"


def externalized(model, **entries):
    tensor = model.graph.initializer[0]
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=value)
    return model


def test_generated_models_survive_a_round_trip():
    settings = GeneratorSettings(operator_set("all"))
    for index in range(50):
        model = to_model(generate(settings, 0, index).graph)
        assert to_model(from_model(model)) == model


def test_symbolic_and_unknown_lengths_are_kept(parse):
    graph = from_model(parse(WEIGHTED))
    assert graph.inputs == (Port("x", np.dtype("float32"), ("N", None)),)
    assert from_model(to_model(graph)).inputs == graph.inputs


@pytest.mark.parametrize(("opset", "ir_version"), [(7, 4), (11, 6), (18, 8), (21, 10)])
def test_ir_version_suits_the_opset(parse, opset, ir_version):
    assert to_model(from_model(parse(WEIGHTED, opset))).ir_version == ir_version


def test_external_data_comes_from_the_reader(parse):
    requests = []

    def read(*request):
        requests.append(request)
        return memoryview(np.float32([5, 6]).tobytes())

    graph = from_model(externalized(parse(WEIGHTED), location="w.bin", offset="16"), read)
    assert requests == [("w.bin", 16, 8)]
    assert graph.constants["w"].tolist() == [5, 6]


def test_external_data_is_never_read_from_disk(parse, tmp_path, monkeypatch):
    (tmp_path / "w.bin").write_bytes(bytes(8))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="cannot read tensor 'w': its data is in an external file"):
        from_model(externalized(parse(WEIGHTED), location="w.bin"))


def test_short_external_data_is_reported(parse):
    with pytest.raises(ValueError, match="cannot read tensor 'w'"):
        from_model(externalized(parse(WEIGHTED), location="w.bin"), lambda *_: bytes(4))
