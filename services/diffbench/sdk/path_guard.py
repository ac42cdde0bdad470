"""Keeps a model that arrived over gRPC from naming a file on this machine."""

from collections.abc import Collection, Iterator

from google.protobuf.message import DecodeError, Message

from diffbench.sdk.blobs import Buffer
from diffbench.sdk.errors import BadInput

# Protobuf stores strings as they are, so a model without these bytes names no file. That spares
# each of a campaign's models a parse, and its services the import of onnx.
_PATH_MARKERS = (b"location", b"EPContext", b"locale")


def refuse_paths(serialized: Buffer, data_digests: Collection[str]) -> None:
    # CPython searches weights twice as fast from the end.
    if all(serialized.rfind(marker) < 0 for marker in _PATH_MARKERS):
        return
    import onnx

    try:
        model = onnx.ModelProto.FromString(bytes(serialized))
    except DecodeError:
        raise BadInput("the model is not ONNX") from None
    refuse_paths_in(model, data_digests)


def refuse_paths_in(model: Message, data_digests: Collection[str]) -> None:
    """For a model that is parsed already. Walking it costs less than searching its weights."""
    import onnx

    for part in parts_of(model):
        if isinstance(part, onnx.TensorProto):
            for entry in part.external_data:
                # onnx joins `basepath` to the location.
                if entry.key == "basepath" or (
                    entry.key == "location" and entry.value not in data_digests
                ):
                    raise BadInput(
                        f"tensor {part.name!r} names the path {entry.value!r}; external data "
                        "must be the digest of an uploaded blob"
                    )
        elif isinstance(part, onnx.NodeProto) and part.op_type == "EPContext":
            raise BadInput("an EPContext node names a compiled file, which no service will open")
        elif (
            isinstance(part, onnx.AttributeProto)
            and part.name == "locale"
            and (b"/" in part.s or part.ref_attr_name)
        ):
            # StringNormalizer hands its locale to the C library, which takes a slash for a path.
            raise BadInput("a locale attribute must be a plain name, such as en_US")


def parts_of(message: Message) -> Iterator[Message]:
    """Every message inside a model: in subgraphs, functions, sparse tensors and future fields."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is None:
            continue
        if field.is_repeated:
            for item in getattr(message, field.name):
                yield from parts_of(item)
        elif message.HasField(field.name):
            yield from parts_of(getattr(message, field.name))
