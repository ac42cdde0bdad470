"""`diffbench vet` names each planted fault under its own rule, and accuses no sound tool."""

import itertools
import socket
import threading
import time
import uuid

import pytest

from diffbench.intermediary.vetting import calls, description, probe
from diffbench.intermediary.vetting.rules import RULES, vet
from diffbench.sdk import values, wire
from diffbench.sdk.devices import DEVICE_IDS
from diffbench.sdk.errors import BadInput
from diffbench.sdk.specs import parse_tool
from diffbench.v1 import tool_pb2 as pb
from vetting.faulty import Abort, serving

ERROR = pb.Failure(verdict=pb.VERDICT_ERROR, message="on purpose")
UNSUPPORTED = pb.Failure(verdict=pb.VERDICT_UNSUPPORTED)
ROOMY = [("grpc.max_receive_message_length", wire.MAX_MESSAGE_BYTES)]


def rulings(address, seconds=60):
    found = vet(wire.host_target(address), "", parse_tool(f"grpc://{address}"), seconds)
    return {ruling.rule: ruling for ruling in found}


def having(status, found):
    return [name for name, ruling in found.items() if ruling.status == status]


def edited(edit, when=lambda request: True):
    def fault(request, rightly):
        response = rightly(request)
        if when(request):
            edit(response)
        return response

    return fault


def merged(**fields):
    return edited(lambda response: response.MergeFrom(type(response)(**fields)))


def instead(answer, when=lambda request: True):
    """`answer` is a response, or the name of a status."""

    def fault(request, rightly):
        if not when(request):
            return rightly(request)
        if isinstance(answer, str):
            raise Abort(answer)
        return answer

    return fault


def for_status(code, answer, when=lambda request: True):
    def fault(request, rightly):
        try:
            return rightly(request)
        except Abort as status:
            if status.code.name != code or not when(request):
                raise
            return instead(answer)(request, rightly)

    return fault


def output(change, when):
    def edit(response):
        if response.HasField("output"):
            response.output.CopyFrom(values.encode(change(values.decode(response.output))))

    return edited(edit, when)


def calling(function):
    return lambda request: request.function == function


def has_input(name):
    return lambda request: name in request.input.struct_value.fields


def unknown(request):
    return request.module.name == "no_such_module"


def ignoring_settings(request, rightly):
    return rightly(pb.DescribeRequest())


def dropping_samples(response):
    for timing in response.timings:
        del timing.nanoseconds[1:]


def overrunning(request, rightly):
    if 0 < request.timeout_seconds < 1:
        time.sleep(calls._LONG_SECONDS)
    return rightly(request)


def releasing_once():
    released = set()

    def fault(request, rightly):
        if request.handle in released:
            raise Abort("NOT_FOUND")
        released.add(request.handle)
        return rightly(request)

    return fault


def spoiled_by_a_tangent():
    seen = []

    def fault(request, rightly):
        if "tangent" in seen:
            return pb.EvaluateResponse(failure=ERROR)
        seen.append(request.function)
        return rightly(request)

    return fault


def appending(request, rightly):
    response = rightly(request)
    if request.chunk.data and response.received < request.chunk.size:
        response.received += 1
    return response


def fresh_id(response):
    response.id = str(uuid.uuid4())


# The rule, words of its message, and the server.
FAULTS = [
    ("identity", "not a UUID", {"Describe": merged(id="mine")}),
    ("identity", "and then", {"Describe": edited(fresh_id)}),
    ("device", "named 'gpu'", {"Describe": merged(device={"name": "gpu"})}),
    ("device", "id of cuda", {"Describe": merged(device={"id": DEVICE_IDS["cuda"]})}),
    ("settings", "twice", {"Describe": merged(settings=[{"name": "opt"}])}),
    ("settings", "choices", {"Describe": merged(settings=[{"name": "x", "choices": ["1"]}])}),
    ("settings", "disable", {"Describe": merged(passes=["fuse"])}),
    ("settings", "suggests 'fast'", {"Describe": merged(screening={"fast": "1"})}),
    ("settings", "INVALID_ARGUMENT", {"Describe": merged(plainest={"opt": "none"})}),
    ("unknown-setting", "accepted", {"Describe": ignoring_settings}),
    ("reproducer", "source", {"Describe": merged(reproducer={"source": "def"})}),
    ("reproducer", "pattern", {"Describe": merged(reproducer={"refusal_pattern": "("})}),
    (
        "reproducer",
        "no gradient",
        {"Describe": merged(reproducer={"source": "def run(m, f): ..."})},
    ),
    ("host", "Machine", {"Describe": merged(host={"machine": b"a laptop"})}),
    ("pings", "hung up", {"Describe": merged(answers_pings=True), "options": ROOMY}),
    ("health", "UNIMPLEMENTED", {"services": ["reflection"]}),
    ("reflection", "UNIMPLEMENTED", {"services": ["health"]}),
    ("hello", "gave '2.25'", {"Evaluate": output(str, calling("square"))}),
    ("hello", "neither", {"Evaluate": edited(lambda r: r.ClearField("output"), calling("square"))}),
    ("hello", "INTERNAL", {"Define": instead("INTERNAL", lambda r: r.module.name == "hello")}),
    ("unknown-module", "UNKNOWN", {"Define": instead("UNKNOWN", lambda r: r.module.name)}),
    ("lse", "gave", {"Evaluate": output(lambda x: x.byteswap(), has_input("min_runs"))}),
    ("onnx", "gave", {"Evaluate": output(lambda outputs: outputs[::-1], calling("run"))}),
    ("unknown-module", "NOT_FOUND", {"Define": instead("NOT_FOUND", unknown)}),
    ("unknown-module", "neither", {"Define": instead(pb.DefineResponse(), unknown)}),
    (
        "unknown-function",
        "INTERNAL",
        {"Evaluate": instead("INTERNAL", calling("no_such_function"))},
    ),
    (
        "unknown-handle",
        "Failure",
        {
            "Evaluate": for_status(
                "NOT_FOUND", pb.EvaluateResponse(failure=ERROR), lambda r: "-" in r.handle
            )
        },
    ),
    ("handles", "released", {"Release": instead(pb.ReleaseResponse())}),
    ("release-twice", "NOT_FOUND", {"Release": releasing_once()}),
    (
        "tensors",
        "nan",
        {
            "Evaluate": output(
                lambda y: [y[0].clip(0, 1)], lambda r: r.function == "run" and has_input("x")(r)
            )
        },
    ),
    ("bad-input", "too few bytes", {"Evaluate": for_status("INVALID_ARGUMENT", "UNKNOWN")}),
    ("large-message", "16 MiB", {"options": ()}),
    ("repetitions", "number 1", {"Evaluate": edited(dropping_samples)}),
    ("deadline", "given 0.25 s", {"Evaluate": overrunning}),
    (
        "deadline",
        "timeout_seconds 0",
        {"Evaluate": instead(pb.EvaluateResponse(failure=ERROR), lambda r: not r.timeout_seconds)},
    ),
    (
        "invalid-model",
        "INTERNAL",
        {"Define": instead("INTERNAL", lambda r: b"not ONNX" in r.module.onnx.serialized)},
    ),
    (
        "model-path",
        "Failure",
        {"Define": for_status("INVALID_ARGUMENT", pb.DefineResponse(failure=ERROR))},
    ),
    ("one-shot", "NOT_FOUND", {"Evaluate": instead("NOT_FOUND", lambda r: r.HasField("module"))}),
    ("blobs", "received was 9, not 8", {"PutBlob": appending}),
    ("blob-digest", "accepted", {"PutBlob": for_status("INVALID_ARGUMENT", pb.PutBlobResponse())}),
    ("blob-model", "missing", {"Define": for_status("FAILED_PRECONDITION", "INTERNAL")}),
    ("analyses", "UNIMPLEMENTED", {"Analyse": instead("UNIMPLEMENTED")}),
    ("gradient", "gave", {"Evaluate": output(lambda found: found[::-1], has_input("wrt"))}),
    (
        "tangent",
        "Failure",
        {"Evaluate": instead(pb.EvaluateResponse(failure=UNSUPPORTED), calling("tangent"))},
    ),
    ("survival", "Failure", {"Evaluate": spoiled_by_a_tangent()}),
    ("timings", "whole call", {"Define": merged(timings=[{"name": "t", "nanoseconds": [10**15]}])}),
    ("timings", "negative", {"Define": merged(timings=[{"name": "t", "nanoseconds": [-1]}])}),
    ("timings", "no name", {"Define": merged(timings=[{}])}),
    (
        "verdicts",
        "VERDICT_OK",
        {"Define": instead(pb.DefineResponse(failure={"verdict": pb.VERDICT_OK}), unknown)},
    ),
]


@pytest.mark.parametrize(
    ("rule", "words", "server"), FAULTS, ids=[f"{r}: {w}" for r, w, _ in FAULTS]
)
def test_a_fault_breaks_its_own_rule_and_no_other(rule, words, server, monkeypatch):
    # Enough to show the refusal of gRPC's default limit, and quicker to send.
    monkeypatch.setattr(calls, "_LARGE_BYTES", 16 << 20 if rule == "large-message" else 1)
    if rule == "deadline":
        monkeypatch.setattr(calls, "_LONG_SECONDS", 0.5)
    # The hang-up ends the wait, however late a busy machine makes it.
    monkeypatch.setattr(description, "_PINGING_SECONDS", 60)
    with serving(**server) as address:
        found = rulings(address)
    assert having("broken", found) == [rule], found
    assert words in found[rule].message
    assert found[rule].remedy


def test_every_rule_has_a_fault():
    assert {rule for rule, _, _ in FAULTS} == RULES.keys()


def test_a_complete_tool_passes_every_rule():
    patient = [*ROOMY, ("grpc.http2.max_ping_strikes", 0)]
    with serving(Describe=merged(answers_pings=True), options=patient) as address:
        assert having("ok", rulings(address)) == list(RULES)


def test_a_tool_with_nothing_optional_is_not_accused():
    def bare(response):
        for field in ("capabilities", "reproducer", "settings", "plainest", "version", "host"):
            response.ClearField(field)

    faults = {
        "Describe": edited(bare),
        "Define": instead(pb.DefineResponse(failure=UNSUPPORTED)),
        "PutBlob": instead("UNIMPLEMENTED"),
        "Analyse": instead("UNIMPLEMENTED"),
    }
    with serving(**faults) as address:
        found = rulings(address)
    assert having("broken", found) == []
    assert found["blobs"].message == "it does not declare CAPABILITY_BLOBS"
    assert found["handles"].message == "this needs a tool that passes hello, lse or onnx"


def test_a_compiler_may_ignore_repetitions():
    def once(request, rightly):
        request.ClearField("repetitions")
        return rightly(request)

    only_onnx = instead(pb.DefineResponse(failure=UNSUPPORTED), lambda r: r.module.name)
    with serving(Define=only_onnx, Evaluate=once) as address:
        found = rulings(address)
    assert having("broken", found) == []
    assert found["repetitions"].message == "it evaluates once, as it may"


def test_a_tool_that_falls_silent_is_waited_for_once():
    over, waits = threading.Event(), itertools.count()

    def silent(request, rightly):
        next(waits)
        over.wait()
        return rightly(request)

    with serving(Define=silent) as address:
        try:
            found = rulings(address, seconds=0.1)
        finally:
            over.set()
    assert having("broken", found) == ["hello"]
    assert found["hello"].message == "Define of hello got no answer in 0.1 s"
    assert found["verdicts"].message == "it stopped answering at hello"
    assert next(waits) == 1


def test_an_address_that_never_answers_is_bad_input(monkeypatch):
    monkeypatch.setattr(probe, "_GRACE_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(BadInput, match="no answer"):
        rulings(f"127.0.0.1:{mute.getsockname()[1]}", seconds=0.1)


def test_the_command_says_what_is_wrong_and_what_to_do(cli):
    with serving(services=["reflection"]) as address:
        # The blobs that one vetting leaves behind do not spoil the next.
        rulings(address)
        done = cli("vet", "--tool", f"grpc://{address}?opt=off")
    assert done.returncode == 1
    assert "broken   health  " in done.stdout
    assert "Serve grpc.health.v1.Health" in done.stdout
    assert done.stdout.endswith(f"?opt=off: {len(RULES) - 2} ok, 1 broken, 1 skipped\n")


def test_the_command_names_the_token_that_it_lacks(cli):
    with serving(Describe=instead("UNAUTHENTICATED")) as address:
        assert "DIFFBENCH_PEER_TOKEN" in cli.refusal("vet", "--tool", f"grpc://{address}")


def test_a_program_that_does_not_exist_is_bad_input(cli):
    assert cli.refusal("vet", "--tool", "./absent --flag").endswith("there is no program ./absent")


def test_each_replica_is_vetted_on_its_own(cli):
    with serving() as sound, serving(services=["health"]) as faulty:
        tools = cli.json("vet", "--tool", f"grpc://{sound},{faulty}?opt=off", status=1)["tools"]
    broken = {t["tool"]: [r["rule"] for r in t["rules"] if r["status"] == "broken"] for t in tools}
    assert broken == {f"grpc://{sound}?opt=off": [], f"grpc://{faulty}?opt=off": ["reflection"]}


def test_our_own_tools_keep_to_the_protocol(cli):
    tools = cli.json("vet", "--tool", "manual", "--tool", "onnxruntime", status=0)["tools"]
    passed = [{each["rule"] for each in tool["rules"] if each["status"] == "ok"} for tool in tools]
    assert passed[0] >= {"hello", "lse", "repetitions", "deadline"}
    assert passed[1] >= {"onnx", "tensors", "repetitions", "model-path", "blob-model"}
