import numpy as np
import onnx
import onnx.parser
import pytest

from diffbench.graphs.ir import Case
from diffbench.graphs.judge import Judge
from diffbench.graphs.serde import from_model


@pytest.fixture
def parse():
    """A model from a graph in ONNX's text syntax."""

    def build(text, opset=18):
        header = f'<ir_version: 9, opset_import: ["": {opset}, "custom": 1]>'
        return onnx.parser.parse_model(f"{header} main {text}")

    return build


@pytest.fixture
def judge_of(parse):
    """A judge of a graph in text syntax. Feeds are converted to the declared dtypes."""

    def build(text, opset=18, **feeds):
        graph = from_model(parse(text, opset))
        dtypes = {port.name: port.dtype for port in graph.inputs}
        return Judge(Case(graph, {name: np.array(x, dtypes[name]) for name, x in feeds.items()}))

    return build
