"""Every rule with its remedy, in the order in which they are tried."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from diffbench.intermediary.vetting import calls, capabilities, description, samples
from diffbench.intermediary.vetting.probe import Broken, Code, Lost, Probe, Skipped, Status
from diffbench.sdk import wire
from diffbench.sdk.devices import DEVICE_IDS
from diffbench.sdk.errors import BadInput
from diffbench.sdk.specs import ToolSpec
from diffbench.v1.tool_pb2 import CAPABILITY_GRADIENT, CAPABILITY_TANGENT

# By name: the check, and what to do if it fails. Later rules use the modules that earlier ones
# found, and `timings` and `verdicts` look back over every answer.
RULES: dict[str, tuple[Callable[[Probe], None], str]] = {
    "identity": (
        description.identity,
        "Make one random UUID and write it into the source: results are keyed by it.",
    ),
    "device": (
        description.device,
        "Give one of these names with its id: "
        + ", ".join(f"{name} {known}" for name, known in DEVICE_IDS.items()),
    ),
    "settings": (
        description.settings,
        "Declare each setting once, and accept the defaults and overlays that Describe gives.",
    ),
    "unknown-setting": (
        description.unknown_setting,
        "Answer INVALID_ARGUMENT, or results will be stored under a setting that did nothing.",
    ),
    "reproducer": (
        description.reproducer,
        "Give Python with a function for each capability, or leave the reproducer unset.",
    ),
    "host": (
        description.host,
        "Give the kernel's boot ID and a serialized Machine, or leave the host unset.",
    ),
    "health": (
        description.health,
        "Serve grpc.health.v1.Health, with SERVING for the empty service name.",
    ),
    "reflection": (
        description.reflection,
        "Serve gRPC reflection, v1 or v1alpha, with diffbench.v1.ToolService registered.",
    ),
    "pings": (
        description.pings,
        "Let the server take two HTTP/2 pings a second, or leave answers_pings unset.",
    ),
    "hello": (
        partial(calls.module, samples.HELLO),
        "square takes a double_value, and returns its square as a number.",
    ),
    "lse": (
        partial(calls.module, samples.LSE),
        "gradient takes a struct with x, a little-endian float64 tensor, and returns its softmax.",
    ),
    "onnx": (
        partial(calls.module, samples.ONNX),
        "run takes a struct of tensors by name, and returns a list in the graph's output order.",
    ),
    "unknown-module": (
        calls.unknown_module,
        "Answer with a Failure of VERDICT_UNSUPPORTED. A status ends the whole run.",
    ),
    "unknown-function": (
        calls.unknown_function,
        "Answer with a Failure of VERDICT_UNSUPPORTED. A status ends the whole run.",
    ),
    "unknown-handle": (
        calls.unknown_handle,
        "Answer NOT_FOUND. A Failure would be held against the tool.",
    ),
    "handles": (
        calls.handles,
        "Give each Define a handle of its own, live until Release names it and no longer.",
    ),
    "release-twice": (
        calls.release_twice,
        "Answer normally to the Release of a handle that is not live: callers may retry.",
    ),
    "tensors": (
        calls.tensors,
        "Keep each tensor's dtype and shape, with data row-major and little-endian.",
    ),
    "bad-input": (
        calls.bad_input,
        "Check the input's kind and size, and answer with a Failure or INVALID_ARGUMENT.",
    ),
    "large-message": (
        calls.large_message,
        "Raise the server's limit on a message to 1 GiB. gRPC's default is 4 MiB.",
    ),
    "repetitions": (
        calls.repetitions,
        "Repeat until both min_runs and min_seconds are met, with a sample for each repetition "
        'in a timing named "evaluate" or "run".',
    ),
    "deadline": (
        calls.deadline,
        "Stop at timeout_seconds, with a Failure of VERDICT_TIMEOUT. 0 means the tool's own limit.",
    ),
    "invalid-model": (
        capabilities.invalid_model,
        "Catch the compiler's error, and answer with a Failure or INVALID_ARGUMENT.",
    ),
    "model-path": (
        capabilities.model_path,
        "Before compiling, answer INVALID_ARGUMENT to any location that is not in data_digests. "
        "Otherwise a caller can read the tool's files.",
    ),
    "one-shot": (
        capabilities.one_shot,
        "Take a module in place of Evaluate's handle, or drop CAPABILITY_ONE_SHOT.",
    ),
    "blobs": (
        capabilities.blobs,
        "Keep a chunk only if its offset is the count of bytes held, and answer with that count.",
    ),
    "blob-digest": (
        capabilities.blob_digest,
        "Check a finished blob's SHA-256, and answer INVALID_ARGUMENT if it differs.",
    ),
    "blob-model": (
        capabilities.blob_model,
        "Read models and external data from blobs, or answer FAILED_PRECONDITION if absent.",
    ),
    "analyses": (
        capabilities.analyses,
        "Answer Analyse with an empty response, or drop CAPABILITY_ANALYSES.",
    ),
    "gradient": (
        partial(capabilities.derivative, CAPABILITY_GRADIENT, samples.GRADIENT),
        "Return a gradient for each name in wrt, in that order, or drop CAPABILITY_GRADIENT.",
    ),
    "tangent": (
        partial(capabilities.derivative, CAPABILITY_TANGENT, samples.TANGENT),
        'Return a tangent for each name in "of", in that order, or drop CAPABILITY_TANGENT.',
    ),
    "survival": (
        calls.survival,
        "Leave no state behind after a bad call: the next one must work.",
    ),
    "timings": (
        calls.timings,
        "Name each timing, and give what this call measured, in nanoseconds of a monotonic clock.",
    ),
    "verdicts": (
        calls.verdicts,
        "A Failure's verdict is UNSUPPORTED, ERROR, CRASH or TIMEOUT. The rest are an eval's.",
    ),
}
_IF_LOST = "Look in the tool's own log for a crash or a hang. If it is only slow, raise --timeout."


@dataclass(frozen=True)
class Ruling:
    rule: str
    status: Literal["ok", "broken", "skipped"]
    message: str = ""
    remedy: str = ""


def vet(target: str, token: str, spec: ToolSpec, seconds: float) -> Iterator[Ruling]:
    """A ruling for each rule. Raises BadInput if no tool describes itself at `target`."""
    probe = Probe(partial(wire.channel, target, token), spec.settings, seconds)
    with probe.channel:
        try:
            probe.description = probe.describe()
        except Broken as error:
            is_locked = isinstance(error, Status) and error.code == Code.UNAUTHENTICATED
            hint = "; set DIFFBENCH_PEER_TOKEN to its token" if is_locked else ""
            raise BadInput(f"cannot use tool {spec.label}: {error}{hint}") from None
        yield from _rulings(probe)


def _rulings(probe: Probe) -> Iterator[Ruling]:
    lost_at = ""
    for name, (check, remedy) in RULES.items():
        if lost_at:
            yield Ruling(name, "skipped", f"it stopped answering at {lost_at}")
            continue
        try:
            ruling = _ruling(probe, name, check, remedy)
            probe.release_all()
        except Lost as error:
            ruling, lost_at = Ruling(name, "broken", str(error), _IF_LOST), name
        yield ruling


def _ruling(probe: Probe, name: str, check: Callable[[Probe], None], remedy: str) -> Ruling:
    try:
        check(probe)
    except Lost:
        raise
    except Skipped as reason:
        return Ruling(name, "skipped", str(reason))
    except Broken as error:
        return Ruling(name, "broken", str(error), remedy)
    return Ruling(name, "ok")
