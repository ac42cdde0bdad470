"""A case as the files of ONNX's test layout."""

from collections.abc import Sequence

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
    files = {"model.onnx": to_model(graph).SerializeToString()}
    for part, tensors in (("input", inputs), ("output", expected)):
        for index, (name, array) in enumerate(tensors):
            if array is not None:
                tensor = numpy_helper.from_array(array, name)
                files[f"test_data_set_0/{part}_{index}.pb"] = tensor.SerializeToString()
    return files
