"""One model in a worker, and the line between the compiler's work and ours."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from diffbench.backends.compiler import Settings
from diffbench.sdk.errors import BadInput, first_line


class Unsupported(Exception):
    """A value cannot be handed to the compiler, or taken from it, through its Python API."""

    def __init__(self, message: str, stage: str = "run") -> None:
        super().__init__(message)
        self.stage = stage


class StageFailed(Exception):
    """The compiler raised `error`."""

    def __init__(self, stage: str, error: BaseException) -> None:
        self.stage = stage
        self.error = error


class Job:
    def __init__(
        self,
        content: bytes | str,
        data_directory: str,
        settings: Settings,
        is_isolated: bool = True,
        mark: Callable[[str, bool], None] = lambda stage, is_running: None,
    ) -> None:
        """`content` is a model or its path. `mark` is told as each stage starts and ends."""
        self.started = time.process_time()
        self.serialized = content if isinstance(content, bytes) else Path(content).read_bytes()
        self.data_directory = data_directory
        self.settings = settings
        # If so, it must owe nothing to the work on other models.
        self.is_isolated = is_isolated
        self.timings: list[tuple[str, int]] = []
        # Those of the latest run.
        self.feeds: dict[str, Any] | None = None
        self._mark = mark
        self.model = parsed(self.serialized)
        graph = self.model.graph
        if not graph.output:
            raise BadInput("the model has no outputs")
        self._constants = {tensor.name for tensor in graph.initializer}
        self._constants.update(tensor.values.name for tensor in graph.sparse_initializer)
        self.inputs = [value for value in graph.input if value.name not in self._constants]
        # The initializers that a run may replace. A compiler that allows it names them.
        self.overridable: set[str] = set()

    @classmethod
    def sample(cls, settings: Settings) -> Job:
        """A model to warm up on: y = x + x, for two float32 values."""
        x, y = (onnx.helper.make_tensor_value_info(name, 1, [2]) for name in "xy")
        graph = onnx.helper.make_graph([onnx.helper.make_node("Add", "xx", "y")], "g", [x], [y])
        opsets = [onnx.helper.make_opsetid("", 13)]
        model = onnx.helper.make_model(graph, ir_version=7, opset_imports=opsets)
        return cls(model.SerializeToString(), ".", settings)

    @contextmanager
    def stage(self, name: str, timed: bool = True) -> Iterator[None]:
        """Times a block as a `Failure.stage`, and blames the compiler if it fails."""
        self._mark(name, True)
        start = time.perf_counter_ns()
        try:
            yield
        except (Exception, SystemExit) as error:
            raise StageFailed(name, error) from None
        finally:
            if timed:
                self.timings.append((name, time.perf_counter_ns() - start))
            self._mark(name, False)

    @property
    def may_have_external_data(self) -> bool:
        """Protobuf stores strings as they are, so most models need no walk."""
        return b"location" in self.serialized

    def inline_external_data(self) -> None:
        if self.may_have_external_data:
            try:
                onnx.load_external_data_for_model(self.model, self.data_directory)
            except (onnx.checker.ValidationError, ValueError, OSError) as error:
                raise BadInput(f"the model's external data: {first_line(error)}") from None

    def checked_feeds(self, feeds: object) -> dict[str, Any]:
        """Puts inputs in the graph's order. A compiler is not to blame for rejecting wrong ones."""
        if not isinstance(feeds, dict):
            raise BadInput("run takes a struct of inputs by name")
        if fixed := self._constants.intersection(feeds) - self.overridable:
            raise Unsupported(
                f"diffbench compiles the initializer {min(fixed)!r} in as a constant for this "
                "tool, so it cannot be fed"
            )
        overridden = self.overridable.intersection(feeds)
        inputs = [*self.inputs, *(v for v in self.model.graph.input if v.name in overridden)]
        names = [value.name for value in inputs]
        if feeds.keys() != set(names):
            raise BadInput(f"the model's inputs are {names}, not {list(feeds)}")
        for value in inputs:
            if value.type.HasField("tensor_type"):
                check_tensor(f"input {value.name!r}", value.type.tensor_type, feeds[value.name])
        self.feeds = {name: feeds[name] for name in names}
        return self.feeds

    def node_in(self, message: str, pattern: re.Pattern[str]) -> str:
        """The first of the graph's nodes whose label a group of `pattern` finds in a message."""
        labels = set(map(node_label, self.model.graph.node))
        found = (label for match in pattern.finditer(message) for label in match.groups())
        return next((label for label in found if label and label in labels), "")


def parsed(serialized: bytes) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(serialized)
    except DecodeError:
        raise BadInput("the model is not ONNX") from None


def check_tensor(subject: str, declared: onnx.TypeProto.Tensor, given: object) -> None:
    if not isinstance(given, np.ndarray):
        raise BadInput(f"{subject} is not a tensor")
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
    except KeyError:
        raise Unsupported(f"onnx {onnx.__version__} does not know the type of {subject}") from None
    if given.dtype != dtype:
        raise BadInput(f"{subject} is {dtype}, not {given.dtype}")
    # Some exporters write -1 for an unknown length.
    lengths = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in declared.shape.dim]
    fits = len(lengths) == given.ndim and all(
        length < 0 or length == actual for length, actual in zip(lengths, given.shape, strict=True)
    )
    if declared.HasField("shape") and not fits:
        raise BadInput(f"{subject} has shape {lengths}, not {list(given.shape)}")


def node_label(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), ""))
