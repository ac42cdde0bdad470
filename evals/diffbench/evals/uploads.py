"""A user's model, as the client uploaded it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

import msgspec
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from diffbench.graphs.inputs import complete_feeds
from diffbench.graphs.ir import Case
from diffbench.graphs.judge import Judge
from diffbench.graphs.serde import from_model
from diffbench.sdk.errors import BadInput, first_line
from diffbench.sdk.eval import Options
from diffbench.sdk.path_guard import parts_of, refuse_paths
from diffbench.sdk.session import Session
from diffbench.sdk.values import decode
from diffbench.v1.tool_pb2 import OnnxModel
from diffbench.v1.value_pb2 import Value

_CHECKER_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


class DataSet(Options):
    """Each is the digest of a serialized Value that holds tensors by name, or empty."""

    inputs: str = ""
    outputs: str = ""


class Upload(Options):
    name: str
    digest: str
    data_digests: tuple[str, ...] = ()
    data_sets: tuple[DataSet, ...] = ()


class UploadOptions(Options):
    models: Annotated[list[Upload], msgspec.Meta(min_length=1)]
    # For the inputs that are made up: their seed, and the lengths of symbolic dimensions.
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0
    dims: dict[str, int] = msgspec.field(default_factory=dict)


@dataclass(frozen=True)
class Example:
    """A model with one set of inputs."""

    model: OnnxModel
    judge: Judge
    data_set: DataSet
    made_up: list[str]
    supplied_outputs: Mapping[str, Any]
    # What ONNX's own checker has against the model, if anything.
    objection: str


def examples(session: Session, upload: Upload, options: UploadOptions) -> Iterator[Example]:
    """Raises BadInput, which does not name the model."""
    fetch = cache(session.fetch)

    def read_external(digest: str, offset: int, length: int) -> memoryview:
        return memoryview(fetch(digest)).toreadonly()[offset : offset + length]

    serialized = bytes(session.fetch(upload.digest))
    refuse_paths(serialized, upload.data_digests)
    reference = OnnxModel(digest=upload.digest, data_digests=upload.data_digests)
    try:
        model = onnx.ModelProto.FromString(serialized)
        objection = _objection(model, serialized, bool(upload.data_digests))
        if model.functions and not objection:
            model = onnx.inliner.inline_local_functions(model)
        graph = from_model(model, read_external)
        for data_set in upload.data_sets or [DataSet()]:
            given, outputs = (_tensors(session, d) for d in (data_set.inputs, data_set.outputs))
            feeds = complete_feeds(model, given, seed=options.seed, dims=options.dims)
            made_up = [name for name in feeds if name not in given]
            judge = Judge(Case(graph, feeds))
            yield Example(reference, judge, data_set, made_up, outputs, objection)
    except (ValueError, DecodeError) as error:
        raise BadInput(first_line(error)) from None
    except MemoryError:
        raise BadInput("its inputs or weights do not fit in memory") from None


def _tensors(session: Session, digest: str) -> dict[str, Any]:
    tensors = decode(Value.FromString(bytes(session.fetch(digest)))) if digest else {}
    if not isinstance(tensors, dict) or not all(hasattr(x, "dtype") for x in tensors.values()):
        raise ValueError("a data set must hold tensors by name")
    return tensors


def _objection(model: onnx.ModelProto, serialized: bytes, has_external_data: bool) -> str:
    if has_external_data:
        # The checker looks for each location on disk, unless it starts with "#".
        model = onnx.ModelProto.FromString(serialized)
        for part in parts_of(model):
            if isinstance(part, onnx.StringStringEntryProto) and part.key == "location":
                part.value = "#"
        serialized = model.SerializeToString()
    try:
        # Strict shape inference is left out: it rejects stale annotations that tools ignore.
        onnx.checker.check_model(serialized)
    except _CHECKER_ERRORS as error:
        return first_line(error)
    return ""
