"""Calls the tool that is being vetted. Whatever is not a plain answer becomes an exception."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc

from diffbench.intermediary.vetting.samples import Sample
from diffbench.sdk import values, wire
from diffbench.sdk.errors import BadInput
from diffbench.v1 import tool_pb2 as pb
from diffbench.v1.tool_pb2_grpc import ToolServiceStub
from diffbench.v1.value_pb2 import Value

Code = grpc.StatusCode
Connect = Callable[[wire.Options], grpc.Channel]
ResponseT = TypeVar("ResponseT")

# As in a run, a tool that enforces its timeout gets to say so before the call is cut off.
_GRACE_SECONDS = 2
# Seconds. A tool must not be able to talk its way into an endless wait.
_MOST_STARTUP = 600
_QUOTED_CHARACTERS = 200


class Skipped(Exception):
    """The rule does not apply to this tool."""


class Broken(Exception):
    """The tool breaks the rule. The message says what it did."""


class Lost(Broken):
    """It fell silent or went away. Each further call would only wait as long again."""


class Status(Broken):
    def __init__(self, what: str, code: Code, details: str) -> None:
        super().__init__(f"{what} ended with the status {code.name}: {quoted(details)}")
        self.code = code


class Failed(Broken):
    def __init__(self, what: str, failure: pb.Failure) -> None:
        super().__init__(f"{what} was answered with a Failure: {quoted(failure.message)}")
        self.is_refusal = failure.verdict == pb.VERDICT_UNSUPPORTED


def quoted(thing: object) -> str:
    text = repr(thing)
    return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]}..."


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Broken(otherwise)


@contextmanager
def refusal(what: str, *ways: Code | type[Failed]) -> Iterator[None]:
    """The block must end in one of these ways."""
    try:
        yield
    except (Status, Failed) as error:
        if (error.code if isinstance(error, Status) else Failed) not in ways:
            raise Broken(f"for {what}, {error}") from None
    else:
        raise Broken(f"it accepted {what}")


@dataclass(frozen=True)
class Exchange:
    """A Define or an Evaluate that was answered."""

    what: str
    response: pb.DefineResponse | pb.EvaluateResponse
    nanoseconds: int


class Probe:
    def __init__(self, connect: Connect, settings: Mapping[str, str], seconds: float) -> None:
        self.connect = connect
        self.channel = connect(())
        self.stub = ToolServiceStub(self.channel)
        self.settings = settings
        self.seconds = seconds
        self.description = pb.DescribeResponse()
        # Those that it has been seen to get right. No RPC lists a tool's modules.
        self.working: list[Sample] = []
        self.exchanges: list[Exchange] = []
        self.round_id = 0
        self._handles: list[str] = []

    def can(self, capability: pb.Capability.ValueType) -> bool:
        return capability in self.description.capabilities

    def needs(self, capability: pb.Capability.ValueType) -> None:
        if not self.can(capability):
            raise Skipped(f"it does not declare {pb.Capability.Name(capability)}")

    def sample(self, *wanted: Sample) -> Sample:
        """One that works, out of `wanted` if any are given."""
        for sample in self.working:
            if not wanted or sample in wanted:
                return sample
        names = " or ".join(sample.name for sample in wanted) or "hello, lse or onnx"
        raise Skipped(f"this needs a tool that passes {names}")

    def call(self, what: str, method: Callable[..., ResponseT], request: object) -> ResponseT:
        startup = self.description.startup_seconds
        limit = self.seconds + _GRACE_SECONDS + (min(startup, _MOST_STARTUP) if startup > 0 else 0)
        try:
            return method(request, timeout=limit)
        except grpc.RpcError as error:
            if error.code() == Code.DEADLINE_EXCEEDED:
                raise Lost(f"{what} got no answer in {self.seconds:g} s") from None
            if error.code() == Code.UNAVAILABLE:
                raise Lost(f"{what} found no service{wire.tls_hint(error)}") from None
            raise Status(what, error.code(), error.details() or "") from None

    def describe(
        self, settings: Mapping[str, str] | None = None, **fields: Any
    ) -> pb.DescribeResponse:
        request = pb.DescribeRequest(settings={**self.settings, **(settings or {})}, **fields)
        return self.call("Describe", self.stub.Describe, request)

    def define(self, module: pb.Module) -> str:
        request = pb.DefineRequest(module=self._configured(module), timeout_seconds=self.seconds)
        what = f"Define of {module.name or 'an ONNX model'}"
        handle = self._exchange(what, self.stub.Define, request).handle
        require(handle, f"{what} was answered with neither a handle nor a Failure")
        self._handles.append(handle)
        return handle

    def evaluate(
        self, target: str | pb.Module, function: str, argument: object, **fields: Any
    ) -> pb.EvaluateResponse:
        self.round_id += 1
        request = pb.EvaluateRequest(
            function=function,
            input=argument if isinstance(argument, Value) else values.encode(argument),
            round_id=self.round_id,
            **{"timeout_seconds": self.seconds, **fields},
        )
        if isinstance(target, str):
            request.handle = target
        else:
            request.module.CopyFrom(self._configured(target))
        what = f"Evaluate of {function}"
        response = self._exchange(what, self.stub.Evaluate, request)
        require(response.HasField("output"), f"{what} gave neither an output nor a Failure")
        return response

    def verify(self, sample: Sample, target: str | pb.Module = "", **fields: Any) -> None:
        """Evaluates a sample, on a new handle unless `target` is given, and checks the output."""
        target = target or self.define(sample.module)
        response = self.evaluate(target, sample.function, sample.argument, **fields)
        try:
            output = values.decode(response.output)
        except BadInput as error:
            raise Broken(f"the output of {sample.function} cannot be read: {error}") from None
        wrong = f"{sample.function} gave {quoted(output)}, not {quoted(sample.expected)}"
        require(sample.matches(output), wrong)

    def release(self, handle: str) -> None:
        self.call("Release", self.stub.Release, pb.ReleaseRequest(handle=handle))

    def release_all(self) -> None:
        while self._handles:
            # That is for the rule on Release to report.
            with suppress(Status):
                self.release(self._handles.pop())

    def _configured(self, module: pb.Module) -> pb.Module:
        configured = pb.Module(settings=self.settings)
        configured.MergeFrom(module)
        return configured

    def _exchange(
        self,
        what: str,
        method: Callable[..., ResponseT],
        request: pb.DefineRequest | pb.EvaluateRequest,
    ) -> ResponseT:
        start = time.perf_counter_ns()
        response = self.call(what, method, request)
        elapsed = time.perf_counter_ns() - start
        assert isinstance(response, pb.DefineResponse | pb.EvaluateResponse)
        self.exchanges.append(Exchange(what, response, elapsed))
        if not response.HasField("failure"):
            return response
        had_full_time = request.timeout_seconds == self.seconds
        if had_full_time and response.failure.verdict == pb.VERDICT_TIMEOUT:
            raise Lost(f"{what} timed out: {quoted(response.failure.message)}")
        raise Failed(what, response.failure)
