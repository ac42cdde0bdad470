"""The replicas of one tool, as one run sees them come and go."""

import asyncio
import socket
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import grpc

from diffbench.intermediary.patience import outage_seconds
from diffbench.intermediary.registry import Peer
from diffbench.intermediary.replica import ADMIN_SECONDS, CLOSED, Lost, Replica, Thawed, is_heard
from diffbench.sdk import wire
from diffbench.sdk.errors import BadInput, BenchFailure, Outage
from diffbench.sdk.specs import ToolSpec
from diffbench.v1 import tool_pb2 as pb

# How often to look for more replicas, and how often while there is none.
_LOOK_SECONDS, _URGENT_LOOK_SECONDS = 5, 0.25
# Once one replica has answered, a run does not wait longer for the others. They may join later.
_STRAGGLER_SECONDS = 1
_NOBODY = "no gRPC service answers at its address"


class UnfitTool(BadInput):
    """It does not answer, or cannot do what the eval needs."""


class _Stranger(UnfitTool):
    """A replica that is not the tool that the run began with."""


class Replicas:
    def __init__(
        self, spec: ToolSpec, peer: Peer, load: Counter[str], note: Callable[[str], None]
    ) -> None:
        """`load` counts the rounds in flight at each address, over all runs."""
        self.description = pb.DescribeResponse()
        self._label = spec.label
        self._request = pb.DescribeRequest(settings=spec.settings)
        self._peer = peer
        self._load = load
        self._note = note
        self._first_address = ""
        self._addresses: list[str] = []
        # The one that was used longest ago comes first.
        self._up: dict[str, Replica] = {}
        self._joining: dict[str, asyncio.Task[None]] = {}
        self._refusals: dict[str, BadInput] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._emptied = asyncio.Event()
        self._emptied_at = 0.0
        self._last_loss = ""

    async def connect(self) -> None:
        """Raises BadInput unless a replica answers, and all that answer are one version."""
        for replica in list(self._up.values()):
            if not replica.is_connected:
                self._retire(replica)
        if self._up:
            return
        self._refusals.clear()
        await self._look()
        while self._joining and not self._up:
            await asyncio.wait(self._joining.values(), return_when=asyncio.FIRST_COMPLETED)
        if self._joining:
            await asyncio.wait(self._joining.values(), timeout=_STRAGGLER_SECONDS)
        for task in self._joining.values():
            task.cancel()
        for refusal in self._refusals.values():
            if isinstance(refusal, _Stranger) or not self._up:
                raise refusal
        if not self._up:
            raise self._unfit(_NOBODY, advised=True)

    def keep_one(self) -> Replica:
        """The first that is listed, so that a series stays on one host while it can."""
        first, *others = (self._up[address] for address in self._addresses if address in self._up)
        self.description = first.description
        for replica in others:
            self._retire(replica)
        return first

    def keep_looking(self) -> None:
        if not wire.is_socket(self._peer.target):
            self._spawn(self._look_for_ever())

    async def close(self) -> None:
        for replica in list(self._up.values()):
            self._retire(replica)
        # Soon, since a task that has yet to start would not clean up if it were cancelled.
        asyncio.get_running_loop().call_soon(self._cancel_tasks)
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def __len__(self) -> int:
        return len(self._addresses)

    def has(self, replica: Replica) -> bool:
        return self._up.get(replica.address) is replica

    async def least_busy(self) -> Replica:
        """Waits out a short outage. Nobody restarts the service behind a Unix socket."""
        for replica in list(self._up.values()):
            if not replica.is_connected:
                self._lose(replica, CLOSED)
        while not self._up:
            refusals = [self._refusals.get(address) for address in self._addresses]
            if refusals and all(isinstance(refusal, _Stranger) for refusal in refusals):
                raise Outage(str(refusals[0]))
            if wire.is_socket(self._peer.target):
                raise self.unreachable(self._last_loss)
            if time.monotonic() > self._emptied_at + (seconds := outage_seconds()):
                raise self.unreachable(f"{self._last_loss}, and it was not back in {seconds:g} s")
            await asyncio.sleep(_URGENT_LOOK_SECONDS / 5)
        address = min(self._up, key=self._load.__getitem__)
        replica = self._up[address] = self._up.pop(address)
        return replica

    @contextmanager
    def using(self, replica: Replica) -> Iterator[None]:
        """Raises Lost, and that replica is then not used again until it has been checked."""
        self._load[replica.address] += 1
        try:
            with replica.in_use():
                yield
        except Lost as loss:
            if self.has(replica) and not isinstance(loss, Thawed):
                self._lose(replica, str(loss))
            raise
        except grpc.RpcError as error:
            raise wire.translate(error, f"tool {self._label}") from None
        finally:
            self._load[replica.address] -= 1
            if not self._load[replica.address]:
                del self._load[replica.address]

    def unreachable(self, reason: str) -> BenchFailure:
        """No network lies behind a Unix socket: a service that dies there has died by itself."""
        kind = BenchFailure if wire.is_socket(self._peer.target) else Outage
        return kind(f"tool {self._label} is unreachable: {reason}")

    def _lose(self, replica: Replica, reason: str) -> None:
        self._retire(replica)
        self._last_loss = reason
        self._note(f"Lost tool {self._label} at {replica.address}: {reason}.")
        if not self._up:
            self._emptied_at = time.monotonic()
            self._emptied.set()

    def _retire(self, replica: Replica) -> None:
        self._spawn(self._up.pop(replica.address).close())

    async def _look_for_ever(self) -> None:
        while True:
            self._emptied.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS if self._up else _URGENT_LOOK_SECONDS):
                    await self._emptied.wait()
            await self._look()

    async def _look(self) -> None:
        found = await _resolve(self._peer.target)
        self._addresses = list(found)
        for address, authority in found.items():
            if address not in self._up and address not in self._joining:
                self._joining[address] = self._spawn(self._join(address, authority))

    async def _join(self, address: str, authority: str) -> None:
        replica = None
        try:
            replica = Replica(address, authority, self._peer.token)
            await replica.connect(self._request)
            self._admit(replica)
        except grpc.RpcError as error:
            self._refusals[address] = self._refusal(error)
        except BadInput as error:
            if isinstance(error, _Stranger) and str(error) != str(self._refusals.get(address)):
                self._note(f"Not using the replica at {address}: it is another tool or version.")
            self._refusals[address] = error
        finally:
            del self._joining[address]
            if replica and not self.has(replica):
                await replica.close()

    def _admit(self, replica: Replica) -> None:
        if not self._first_address:
            self._first_address, self.description = replica.address, replica.description
        ours, theirs = _identity(self.description), _identity(replica.description)
        if differing := [name for name in ours if ours[name] != theirs[name]]:
            raise _Stranger(
                f"tool {self._label} has {differing[0]} {theirs[differing[0]]} at "
                f"{replica.address}, but began the run with {ours[differing[0]]} at "
                f"{self._first_address}"
            )
        self._refusals.pop(replica.address, None)
        self._up[replica.address] = replica
        if self._last_loss:
            self._note(f"Reached tool {self._label} at {replica.address}.")

    def _refusal(self, error: grpc.RpcError) -> BadInput:
        match error.code():
            case grpc.StatusCode.INVALID_ARGUMENT:
                return BadInput(error.details())
            case grpc.StatusCode.UNAVAILABLE:
                return self._unfit(_NOBODY + wire.tls_hint(error), advised=True)
            case grpc.StatusCode.DEADLINE_EXCEEDED:
                return self._unfit(f"no answer in {ADMIN_SECONDS} s", advised=True)
            case grpc.StatusCode.UNIMPLEMENTED:
                return self._unfit("the service at its address is not a tool")
            case grpc.StatusCode.UNAUTHENTICATED:
                return self._unfit(
                    "it needs its token, which a bench takes from DIFFBENCH_PEER_TOKEN and shows "
                    "only to the tools that it was started with"
                )
        return self._unfit(str(error.details()))

    def _unfit(self, reason: str, advised: bool = False) -> UnfitTool:
        advice = f"; {self._peer.advice}" if advised and self._peer.advice else ""
        return UnfitTool(f"cannot use tool {self._label}: {reason}{advice}")

    def _cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task


async def is_running(target: str, seconds: float) -> bool:
    """Whether anything answers, at no cost to a tool that is being timed."""

    async def ask(address: str) -> bool:
        async with wire.aio_channel(address) as channel:
            return await is_heard(channel, seconds)

    return any(await asyncio.gather(*map(ask, _listed(target))))


def _listed(target: str) -> list[str]:
    if wire.is_socket(target):
        return [target]
    return [wire.host_target(name) for name in wire.address_of(target).split(",")]


async def _resolve(target: str) -> dict[str, str]:
    """The address of each replica, with the name that led to it."""
    if wire.is_socket(target):
        return {target: ""}
    names = wire.address_of(target).split(",")
    records = await asyncio.gather(*map(_records, names))
    return {address: name for name, found in zip(names, records, strict=True) for address in found}


async def _records(name: str) -> list[str]:
    host, _, port = name.rpartition(":")
    lookup = asyncio.get_running_loop().getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    try:
        async with asyncio.timeout(ADMIN_SECONDS):
            hosts = {str(record[4][0]) for record in await lookup}
    except (OSError, UnicodeError):
        return []
    return sorted(f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host in hosts)


def _identity(description: pb.DescribeResponse) -> dict[str, object]:
    return {
        "ID": description.id,
        "version": description.version,
        "device": description.device.id,
        "threads": description.threads,
        "capabilities": sorted(description.capabilities),
    }
