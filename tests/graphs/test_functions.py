import numpy as np
import onnx
import pytest

from diffbench.graphs.functions import inlined
from diffbench.graphs.ir import Case
from diffbench.graphs.judge import Judge
from diffbench.graphs.serde import from_model

TEXT = """<ir_version: 9, opset_import: ["": 18, "local": 1]>
    g (float[1] x) => (float[1] y) {{ y = local.{call}(x) }}
    <domain: "local", opset_import: ["": {opset}]>
    leak <k: float = 0.25> (a) => (b) {{ b = LeakyRelu<alpha: float = @k>(a) }}
    <domain: "local", opset_import: ["local": 1]>
    outer {outer} (a) => (b) {{ b = local.leak{inner}(a) }}"""
HANDED_ON = "<k: float = @j>"


def judged(call, outer="", inner="", opset=18):
    model = onnx.parser.parse_model(TEXT.format(call=call, outer=outer, inner=inner, opset=opset))
    onnx.checker.check_model(model)
    return Judge(Case(from_model(inlined(model)), {"x": np.float32([-8])}))


@pytest.mark.parametrize(
    ("parts", "y"),
    [
        ({"call": "leak<k=0.5>"}, -4),
        ({"call": "leak"}, -2),
        ({"call": "leak", "opset": 16}, -2),
        ({"call": "outer"}, -2),
        ({"call": "outer", "outer": "<j: float = 0.125>", "inner": HANDED_ON}, -1),
    ],
)
def test_a_function_means_what_its_text_says(parts, y):
    assert judged(**parts).values["y"].tolist() == [y]


def test_a_default_that_the_inliner_would_lose_is_not_guessed():
    assert judged("outer", "<j>", HANDED_ON).unknown_operators == ["local.leak"]
