"""A case as the files of ONNX's test layout."""

from collections.abc import Iterable, Sequence

from onnx import numpy_helper

from diffbench.graphs.ir import Array, Case
from diffbench.graphs.serde import to_model


def case_files(case: Case, outputs: Sequence[Array | None] = ()) -> dict[str, bytes]:
    """Contents by relative path. An output that is None gets no file."""
    graph = case.graph
    inputs = [
        (port.name, case.feeds[port.name]) for port in graph.inputs if port.name in case.feeds
    ]
    expected = [(port.name, array) for port, array in zip(graph.outputs, outputs, strict=False)]
    model = {"model.onnx": to_model(graph).SerializeToString()}
    return model | tensor_files("input", inputs) | tensor_files("output", expected)


def tensor_files(part: str, tensors: Iterable[tuple[str, Array | None]]) -> dict[str, bytes]:
    return {
        f"test_data_set_0/{part}_{index}.pb": numpy_helper.from_array(x, name).SerializeToString()
        for index, (name, x) in enumerate(tensors)
        if x is not None
    }
