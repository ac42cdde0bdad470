"""A connection to one process of a tool, which tells an outage from a tool that is slow."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import grpc

from diffbench.sdk import blobs, wire
from diffbench.sdk.errors import BenchFailure
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import tool_pb2 as pb
from diffbench.v1.tool_pb2_grpc import ToolServiceStub

Response = TypeVar("Response", pb.DefineResponse, pb.EvaluateResponse)

# For calls that do no real work. A closed port fails at once; this is for a silent address.
ADMIN_SECONDS = 10
# A tool that enforces the timeout itself can say at which stage it ran out, so it gets to go first.
_GRACE_SECONDS = 2.5
# Together they fit in the grace, so a silence that began within a call's limit is always noticed.
_PING_SECONDS, _SILENCE_SECONDS = 0.5, 1.5
# Pings are sent only during a call, so one must be open by the time that the next ping is due.
_LISTEN_SECONDS = 0.4
_CHUNK_SECONDS = 30
# The time that a request may need to cross a network is not the tool's.
_SENT_PER_SECOND = 1e6
# A tool may read the whole of a blob again when its last chunk arrives.
_HASHED_PER_SECOND = 50e6
CLOSED = "its connection has closed"
_SILENT = "it fell silent during a round"
_OPTIONS = (
    # A shared connection might be the very one that has just gone silent.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.client_idle_timeout_ms", 2**31 - 1),
)
_UNHEARD = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)


class Lost(Exception):
    """The replica is dead, frozen or cut off. That says nothing about the tool."""


class Thawed(Lost):
    """A local replica was frozen during the call. It is the same process, and fit for more."""


@dataclass
class Reading:
    """Of the calls that make up one attempt at a round."""

    nanoseconds: int = 0
    # For a while, the replica answered nothing at all.
    has_lapsed: bool = False


class _Attendance:
    """Goes by the clock, so it also notices when the whole host was suspended."""

    def __init__(self) -> None:
        self.has_lapsed = False
        self._heard_at = time.monotonic()

    def mark(self) -> None:
        before, self._heard_at = self._heard_at, time.monotonic()
        self.has_lapsed |= self._heard_at - before > _PING_SECONDS + _SILENCE_SECONDS


class Replica:
    def __init__(self, address: str, authority: str, token: str) -> None:
        """`authority` is the name that led to `address`, which a certificate must bear."""
        self.address = address
        self.description = pb.DescribeResponse()
        self._is_local = wire.is_socket(address)
        self._target = address if self._is_local else wire.host_target(address)
        self._token = token
        named = () if self._is_local else [("grpc.default_authority", authority)]
        self._options = (*_OPTIONS, *named)
        # Whatever may be large stays on this one: a ping would queue behind it on a slow link.
        self._plain = self._channel = wire.aio_channel(self._target, token, self._options)
        self._bulk = self._stub = ToolServiceStub(self._plain)
        self._uploading = asyncio.Lock()
        self._idle = asyncio.Event()
        self._idle.set()
        self._users = 0
        self._is_closed = False

    async def connect(self, request: pb.DescribeRequest) -> None:
        self.description = await self._stub.Describe(request, timeout=ADMIN_SECONDS)
        # No network lies behind a Unix socket, and a host that is swapping is no outage.
        if self.description.answers_pings and not self._is_local:
            options = (*self._options, *wire.keepalive(_PING_SECONDS, _SILENCE_SECONDS))
            self._channel = wire.aio_channel(self._target, self._token, options)
            self._stub = ToolServiceStub(self._channel)
            self.description = await self._stub.Describe(request, timeout=ADMIN_SECONDS)

    async def close(self) -> None:
        """Waits for its users, whom gRPC would cancel as though their run had been."""
        self._is_closed = True
        try:
            await self._idle.wait()
        finally:
            for channel in {self._plain, self._channel}:
                await channel.close()

    @property
    def is_connected(self) -> bool:
        """If not, gRPC would quietly connect again, perhaps to another version of the tool."""
        return not self._is_closed and self._channel.get_state() == grpc.ChannelConnectivity.READY

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Every call is made inside this. Raises Lost."""
        self._users += 1
        self._idle.clear()
        try:
            self._check_connection()
            yield
        except grpc.RpcError as error:
            if error.code() in _UNHEARD:
                raise Lost(error.details() or error.code().name) from None
            raise
        finally:
            self._users -= 1
            if not self._users:
                self._idle.set()

    async def describe(self, request: pb.DescribeRequest, seconds: float) -> pb.DescribeResponse:
        """Writing a model's reproducer is real work, and so is waiting behind another's round."""
        async with self._listening(Reading()):
            return await self._bulk.Describe(request, timeout=ADMIN_SECONDS + seconds)

    async def define(self, request: pb.DefineRequest, reading: Reading) -> pb.DefineResponse:
        return await self._work(self._bulk.Define, request, pb.DefineResponse, reading)

    async def evaluate(self, request: pb.EvaluateRequest, reading: Reading) -> pb.EvaluateResponse:
        return await self._work(self._bulk.Evaluate, request, pb.EvaluateResponse, reading)

    async def analyse(self, request: pb.AnalyseRequest) -> pb.AnalyseResponse:
        return await self._stub.Analyse(request, timeout=request.timeout_seconds + _GRACE_SECONDS)

    async def release(self, handle: str) -> None:
        await self._stub.Release(pb.ReleaseRequest(handle=handle), timeout=ADMIN_SECONDS)

    async def upload(self, digest: str, path: Path) -> None:
        chunk = blobs.probe(digest, path)
        async with self._uploading:
            while True:
                stub, seconds = self._stub, float(ADMIN_SECONDS)
                if chunk.data:
                    stub, seconds = self._bulk, _CHUNK_SECONDS + chunk.size / _HASHED_PER_SECOND
                answer = await stub.PutBlob(pb.PutBlobRequest(chunk=chunk), timeout=seconds)
                if answer.received >= chunk.size:
                    return
                if chunk.data and answer.received <= chunk.offset:
                    self._check_connection()
                    raise BenchFailure(f"the tool at {self.address} drops the chunks of a blob")
                chunk = blobs.chunk_at(digest, path, answer.received)

    def _check_connection(self) -> None:
        if not self.is_connected:
            raise Lost(CLOSED)

    async def _work(
        self,
        method: grpc.aio.UnaryUnaryMultiCallable,  # type: ignore[type-arg]
        request: pb.DefineRequest | pb.EvaluateRequest,
        kind: type[Response],
        reading: Reading,
    ) -> Response:
        """A timeout is the tool's only if its service could be heard all along."""
        self._check_connection()
        limit = request.timeout_seconds
        startup = self.description.startup_seconds if request.module.HasField("onnx") else 0
        sending = 0 if self._is_local else request.ByteSize() / _SENT_PER_SECOND
        seconds = limit + startup + sending + _GRACE_SECONDS
        with self._knocking() as attendance:
            async with self._listening(reading):
                start = time.perf_counter_ns()
                try:
                    response: Response = await method(request, timeout=seconds)
                    reading.nanoseconds += time.perf_counter_ns() - start
                except grpc.RpcError as error:
                    if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
                        raise
                    reading.nanoseconds += time.perf_counter_ns() - start
                    await self._check_link()
                    message = f"no answer in {limit:g} s"
                    failure = pb.Failure(verdict=Verdict.TIMEOUT.wire, message=message)
                    response = kind(failure=failure)
        if response.failure.verdict == Verdict.TIMEOUT.wire:
            if reading.has_lapsed:
                raise Lost(_SILENT)
            if attendance and attendance.has_lapsed:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._knock(), ADMIN_SECONDS)
                    raise Thawed("it froze during a round")
                raise Lost(_SILENT)
        return response

    async def _check_link(self) -> None:
        """Pings have a connection of their own, and vouch for no other."""
        if self._plain is not self._channel:
            calls = (is_heard(one, _SILENCE_SECONDS) for one in (self._channel, self._plain))
            is_free, is_reached = await asyncio.gather(*calls)
            if is_free and not is_reached:
                raise Lost("its connection is stuck or too slow")

    async def _knock(self) -> None:
        """The threads that answer pings also take a new connection, however busy the tool is."""
        async with wire.aio_channel(self._target, "", self._options) as channel:
            await channel.channel_ready()

    @contextmanager
    def _knocking(self) -> Iterator[_Attendance | None]:
        """Unlike a ping, a knock that is not answered ends no call: the host may be swapping."""
        if not (self._is_local and self.description.answers_pings):
            yield None
            return

        async def knock() -> None:
            while True:
                await self._knock()
                attendance.mark()
                await asyncio.sleep(_LISTEN_SECONDS)

        attendance = _Attendance()
        with _meanwhile(knock):
            yield attendance
        attendance.mark()

    @asynccontextmanager
    async def _listening(self, reading: Reading) -> AsyncIterator[None]:
        """Most servers hang up on frequent pings, so only one that invites them gets any.

        Its silence ends the call. Any other may only be busy, so its silence is just noted.
        """
        if self._is_local:
            yield
            return

        async def listen() -> None:
            is_pinged = self.description.answers_pings
            while await is_heard(self._channel, None if is_pinged else _SILENCE_SECONDS):
                await asyncio.sleep(_LISTEN_SECONDS)
            reading.has_lapsed = True
            if is_pinged:
                call.reschedule(0)

        try:
            async with asyncio.timeout(None) as call:
                with _meanwhile(listen):
                    yield
        except TimeoutError:
            raise Lost(_SILENT) from None


@contextmanager
def _meanwhile(watch: Callable[[], Coroutine[Any, Any, None]]) -> Iterator[None]:
    """Runs `watch` beside a block that lasts. Most rounds are brief, and are spared the task."""
    tasks = []
    loop = asyncio.get_running_loop()
    timer = loop.call_later(_LISTEN_SECONDS, lambda: tasks.append(loop.create_task(watch())))
    try:
        yield
    finally:
        timer.cancel()
        for task in tasks:
            task.cancel()


async def is_heard(channel: grpc.aio.Channel, seconds: float | None) -> bool:
    """Calls a method that nobody has. A server refuses that even when all its workers are busy."""
    nothing: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
    nothing = channel.unary_unary("/diffbench.v1.Nobody/Nothing")
    try:
        await nothing(b"", timeout=seconds)
    except grpc.RpcError as error:
        return error.code() not in _UNHEARD
    return True
