"""A user's model, as the client uploaded it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from typing import Annotated, Any

import msgspec
import onnx
from google.protobuf.message import DecodeError

from diffbench.graphs.functions import inlined
from diffbench.graphs.inputs import complete_feeds
from diffbench.graphs.ir import Case
from diffbench.graphs.judge import Judge, miswiring
from diffbench.graphs.serde import ReadExternal, from_model, to_array
from diffbench.sdk.errors import BadInput, first_line
from diffbench.sdk.eval import Options
from diffbench.sdk.model_files import undecodable_name
from diffbench.sdk.path_guard import parts_of, refuse_paths_in
from diffbench.sdk.session import Session
from diffbench.sdk.values import decode
from diffbench.sdk.wire import MAX_TENSOR_BYTES
from diffbench.v1.tool_pb2 import OnnxModel
from diffbench.v1.value_pb2 import Value

_CHECKER_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError)
# In any dtype, these keep well within the 2 GiB that a model can hold without files.
_MOST_SUBGRAPH_WEIGHTS = 1 << 27

TOO_LARGE = "its tensors are too large for the judge to hold in memory"


class DataSet(Options):
    """Each is the digest of a serialized Value that holds tensors by name, or empty."""

    inputs: str = ""
    outputs: str = ""


class Upload(Options):
    name: str
    digest: str
    data_digests: tuple[str, ...] = ()
    data_sets: tuple[DataSet, ...] = ()
    # The ID of the finding whose model this is.
    replays: str = ""
    # That finding's stage. A derivative's names the function to replay.
    stage: str = ""
    # That finding's settings. On others, only a failure says anything of it.
    settings: dict[str, str] | None = None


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
    objection: Callable[[], str]
    # The same of strict inference. It also rejects stale annotations, which a tool may ignore.
    strict_objection: Callable[[], str]


def examples(session: Session, upload: Upload, options: UploadOptions) -> Iterator[Example]:
    """Raises BadInput, which does not name the model."""
    fetch = cache(session.fetch)

    def read_external(digest: str, offset: int, length: int) -> memoryview:
        return fetch(digest)[offset : offset + length]

    serialized = session.fetch(upload.digest)
    reference = OnnxModel(digest=upload.digest, data_digests=upload.data_digests)
    try:
        # Protobuf reads any buffer, though its stubs name only bytes.
        model = onnx.ModelProto.FromString(serialized)  # type: ignore[arg-type]
        refuse_paths_in(model, upload.data_digests)
        if name := undecodable_name(model):
            raise ValueError(f"the name {name!r} is not UTF-8")
        objection = cache(partial(_objection, serialized, bool(upload.data_digests)))
        strict_objection = cache(partial(_strict_objection, serialized))
        if model.functions and not objection():
            model = inlined(model)
        if upload.data_digests:
            _load_subgraphs(model, read_external)
        graph = from_model(model, read_external)
        for data_set in upload.data_sets or [DataSet()]:
            given, outputs = (_tensors(session, d) for d in (data_set.inputs, data_set.outputs))
            feeds = complete_feeds(
                model, given, seed=options.seed, dims=options.dims, max_bytes=MAX_TENSOR_BYTES
            )
            made_up = [name for name in feeds if name not in given]
            if outputs and made_up:
                raise ValueError(f"a data set supplies outputs, but not the input {made_up[0]!r}")
            case = Case(graph, feeds)
            if fault := miswiring(case):
                raise ValueError(f"not valid ONNX: {fault}")
            yield Example(
                reference, Judge(case), data_set, made_up, outputs, objection, strict_objection
            )
    except (ValueError, DecodeError) as error:
        raise BadInput(first_line(error)) from None
    except MemoryError:
        raise BadInput("its inputs or weights do not fit in memory") from None


def _load_subgraphs(model: onnx.ModelProto, read_external: ReadExternal) -> None:
    """A subgraph is copied as it is into the variants that locate a fault, which have no files."""
    tensors = [
        part
        for node in model.graph.node
        for attribute in node.attribute
        for part in parts_of(attribute.g)
        if isinstance(part, onnx.TensorProto) and part.data_location == part.EXTERNAL
    ]
    if sum(prod(tensor.dims) for tensor in tensors) <= _MOST_SUBGRAPH_WEIGHTS:
        for tensor in tensors:
            array = to_array(tensor, read_external)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))


def _tensors(session: Session, digest: str) -> dict[str, Any]:
    tensors = decode(Value.FromString(bytes(session.fetch(digest)))) if digest else {}
    if not isinstance(tensors, dict) or not all(hasattr(x, "dtype") for x in tensors.values()):
        raise ValueError("a data set must hold tensors by name")
    return tensors


def _objection(content: memoryview, has_external_data: bool) -> str:
    serialized = bytes(content)
    if has_external_data:
        # The checker looks for each location on disk, unless it starts with "#".
        model = onnx.ModelProto.FromString(serialized)
        for part in parts_of(model):
            if isinstance(part, onnx.StringStringEntryProto) and part.key == "location":
                part.value = "#"
        serialized = model.SerializeToString()
    try:
        onnx.checker.check_model(serialized)
    except _CHECKER_ERRORS as error:
        return first_line(error)
    return ""


def _strict_objection(content: memoryview) -> str:
    try:
        onnx.shape_inference.infer_shapes(bytes(content), check_type=True, strict_mode=True)
    except (*_CHECKER_ERRORS, ValueError) as error:
        # Inference cannot read a shape from external data, which is no fault of the model.
        return "" if "external tensors" in str(error) else first_line(error)
    return ""
