"""The rules that hold only for a tool that declares a capability."""

import uuid

from diffbench.intermediary.vetting import samples
from diffbench.intermediary.vetting.probe import Code, Failed, Probe, refusal, require
from diffbench.intermediary.vetting.samples import ONNX, Sample
from diffbench.sdk.blobs import digest_of
from diffbench.v1 import tool_pb2 as pb
from diffbench.v1.blob_pb2 import BlobChunk


def invalid_model(probe: Probe) -> None:
    probe.needs(pb.CAPABILITY_ONNX)
    with refusal("bytes that are no model", Failed, Code.INVALID_ARGUMENT):
        # A tool may put off compiling until it sees the inputs.
        handle = probe.define(samples.inline(b"\xff is not ONNX"))
        probe.evaluate(handle, ONNX.function, ONNX.argument)


def model_path(probe: Probe) -> None:
    probe.needs(pb.CAPABILITY_ONNX)
    # No such file exists, so a tool that does look for it reads nothing.
    model = samples.weighted_model(f"diffbench-vet-{uuid.uuid4().hex}.bin")
    with refusal("a model that names a path", Code.INVALID_ARGUMENT):
        probe.define(samples.inline(model))


def one_shot(probe: Probe) -> None:
    probe.needs(pb.CAPABILITY_ONE_SHOT)
    sample = probe.sample()
    probe.verify(sample, sample.module)


def _put(probe: Probe, digest: str, size: int, offset: int = 0, data: bytes = b"") -> int:
    chunk = BlobChunk(digest=digest, size=size, offset=offset, data=data)
    return probe.call("PutBlob", probe.stub.PutBlob, pb.PutBlobRequest(chunk=chunk)).received


def _new_content() -> bytes:
    """A service keeps its blobs, so fixed bytes would be there from the last time."""
    return uuid.uuid4().bytes


def blobs(probe: Probe) -> None:
    probe.needs(pb.CAPABILITY_BLOBS)
    content = _new_content()
    digest, size, half = digest_of(content), len(content), len(content) // 2
    for what, offset, data, held in (
        ("a question about a new blob", 0, b"", 0),
        ("the first chunk", 0, content[:half], half),
        ("the first chunk again", 0, content[:half], half),
        ("the last chunk", half, content[half:], size),
        ("a question about a whole blob", 0, b"", size),
    ):
        received = _put(probe, digest, size, offset, data)
        require(received == held, f"after {what}, received was {received}, not {held}")


def blob_digest(probe: Probe) -> None:
    probe.needs(pb.CAPABILITY_BLOBS)
    content = _new_content()
    with refusal("a blob with the wrong digest", Code.INVALID_ARGUMENT):
        _put(probe, digest_of(_new_content()), len(content), data=content)


def blob_model(probe: Probe) -> None:
    probe.needs(pb.CAPABILITY_BLOBS)
    probe.sample(ONNX)
    with refusal("a model whose blob is missing", Code.FAILED_PRECONDITION):
        probe.define(pb.Module(onnx=pb.OnnxModel(digest=digest_of(_new_content()))))
    weights = digest_of(samples.WEIGHTS)
    model = samples.weighted_model(weights)
    for content in (samples.WEIGHTS, model):
        _put(probe, digest_of(content), len(content), data=content)
    source = pb.OnnxModel(digest=digest_of(model), data_digests=[weights])
    probe.verify(samples.WEIGHTED, probe.define(pb.Module(onnx=source)))


def analyses(probe: Probe) -> None:
    probe.needs(pb.CAPABILITY_ANALYSES)
    probe.verify(probe.sample())
    request = pb.AnalyseRequest(
        round_id=probe.round_id, verdict=pb.VERDICT_OK, timeout_seconds=probe.seconds
    )
    response = probe.call("Analyse", probe.stub.Analyse, request)
    if response.HasField("failure"):
        raise Failed("Analyse", response.failure)


def derivative(capability: pb.Capability.ValueType, sample: Sample, probe: Probe) -> None:
    probe.needs(capability)
    probe.verify(sample)
