"""The rules on what a service says of itself."""

import re
import symtable
import uuid
from collections import Counter

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2

from diffbench.intermediary.vetting.probe import (
    Broken,
    Code,
    Probe,
    Skipped,
    Status,
    quoted,
    refusal,
    require,
)
from diffbench.intermediary.vetting.samples import ONNX
from diffbench.sdk import values
from diffbench.sdk.devices import DEVICE_IDS
from diffbench.v1 import tool_pb2 as pb
from diffbench.v1.history_pb2 import Machine

_SERVICE = "diffbench.v1.ToolService"
_REPRODUCED = {
    pb.CAPABILITY_ONNX: "run",
    pb.CAPABILITY_GRADIENT: "gradient",
    pb.CAPABILITY_TANGENT: "tangent",
}
_PINGING = (("grpc.keepalive_time_ms", 500), ("grpc.http2.max_pings_without_data", 0))
# A server that minds pings hangs up at the third or fourth.
_PINGING_SECONDS = 3.5


def health(probe: Probe) -> None:
    check = health_pb2_grpc.HealthStub(probe.channel).Check
    answer = probe.call("the health check", check, health_pb2.HealthCheckRequest())
    require(answer.status == answer.SERVING, "the health check does not say SERVING")


def reflection(probe: Probe) -> None:
    try:
        names = _services(probe, "v1")
    except Status:
        names = _services(probe, "v1alpha")
    require(_SERVICE in names, f"reflection lists only {quoted(names)}")


def _services(probe: Probe, version: str) -> list[str]:
    # The two versions have the same messages.
    ask = probe.channel.stream_stream(
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
        reflection_pb2.ServerReflectionRequest.SerializeToString,
        reflection_pb2.ServerReflectionResponse.FromString,
    )

    def first_answer(request: object, timeout: float) -> list[str]:
        answer = next(ask(iter([request]), timeout), reflection_pb2.ServerReflectionResponse())
        return [service.name for service in answer.list_services_response.service]

    request = reflection_pb2.ServerReflectionRequest(list_services="")
    return probe.call("reflection", first_answer, request)


def identity(probe: Probe) -> None:
    first = probe.description.id
    try:
        require(uuid.UUID(first).int, "its id is the nil UUID")
    except ValueError:
        raise Broken(f"its id {quoted(first)} is not a UUID") from None
    second = probe.describe().id
    require(second == first, f"its id was {first}, and then {quoted(second)}")


def device(probe: Probe) -> None:
    given = probe.description.device
    require(given.name in DEVICE_IDS, f"its device is named {quoted(given.name)}")
    require(given.id, "its device has no id")
    for name, known in DEVICE_IDS.items():
        require(given.id != known or given.name == name, f"its {given.name} has the id of {name}")


def settings(probe: Probe) -> None:
    described = probe.description
    declared = Counter(setting.name for setting in described.settings)
    for setting in described.settings:
        name, default = quoted(setting.name), setting.default_value
        require(declared[setting.name] == 1, f"it declares the setting {name} twice")
        is_choice = not setting.choices or default in setting.choices
        require(is_choice, f"the default of {name}, {quoted(default)}, is not among its choices")
    require("disable" in declared or not described.passes, "it has passes, but no setting disable")
    overlays = [
        {setting.name: setting.default_value for setting in described.settings},
        described.screening,
        described.plainest,
        *(overlay.settings for overlay in described.alternatives),
    ]
    for overlay in filter(None, overlays):
        for name in overlay:
            require(name in declared, f"it suggests {quoted(name)}, which is not a setting of its")
        probe.describe(overlay)


def unknown_setting(probe: Probe) -> None:
    with refusal("a setting that it does not have", Code.INVALID_ARGUMENT):
        probe.describe({"no-such-setting": "1"})


def reproducer(probe: Probe) -> None:
    """The source is parsed, and never run."""
    given = probe.description.reproducer
    if probe.can(pb.CAPABILITY_ONNX):
        inputs = values.encode(ONNX.argument)
        given = probe.describe(model=ONNX.module.onnx.serialized, inputs=inputs).reproducer
    try:
        re.compile(given.refusal_pattern)
        names = symtable.symtable(given.source, "source", "exec").get_identifiers()
    except re.error as error:
        raise Broken(f"its refusal_pattern does not parse: {error}") from None
    except (SyntaxError, ValueError) as error:
        raise Broken(f"its source does not parse: {error}") from None
    if not given.source:
        raise Skipped("it offers none")
    for capability, function in _REPRODUCED.items():
        require(function in names or not probe.can(capability), f"its source has no {function}")


def host(probe: Probe) -> None:
    if not probe.description.HasField("host"):
        raise Skipped("it names none")
    given = probe.description.host
    require(given.id, "its host has no id")
    require(given.id == probe.describe().host.id, "its host's id changes between calls")
    try:
        Machine.FromString(given.machine)
    except DecodeError:
        raise Broken("its host's machine is not a serialized Machine") from None


def pings(probe: Probe) -> None:
    if not probe.description.answers_pings:
        raise Skipped("it does not set answers_pings")
    with probe.connect(_PINGING) as channel:
        watch = health_pb2_grpc.HealthStub(channel).Watch
        try:
            # gRPC pings only while a call is open, and this one stays open until its deadline.
            list(watch(health_pb2.HealthCheckRequest(), timeout=_PINGING_SECONDS))
        except grpc.RpcError as error:
            require(error.code() != Code.UNAVAILABLE, "it hung up on two pings a second")
            if error.code() == Code.DEADLINE_EXCEEDED:
                return
    raise Skipped("its health service has no Watch, so no call stays open to be pinged")
