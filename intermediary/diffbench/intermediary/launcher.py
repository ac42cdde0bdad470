"""Starts services as local processes, by default on private Unix sockets."""

import json
import os
import re
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, NoReturn, Self

from diffbench.intermediary.hosting import CALLER, Addresses, Bridging, startable_command
from diffbench.intermediary.stderr_relay import stderr_relay
from diffbench.sdk import plugins
from diffbench.sdk.environment import BLOB_FOLDER, for_tools
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.specs import parse_tool

if TYPE_CHECKING:
    from diffbench.sdk.client import Client

_STOP_SECONDS = 5
# A socket's path has room for about 100 bytes, and gRPC reads it as a URI.
_FIT_FOR_SOCKETS = re.compile(r"[\w./-]{1,60}", re.ASCII)
# Jobs are the unit of parallelism. A pool of BLAS threads in each would only spin.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


@contextmanager
def local_bench(
    evals: Sequence[str] = (),
    tools: Sequence[str] = (),
    *,
    database: str = "",
    address: str = "",
    dialect: str = "current",
    dashboard: socket.socket | None = None,
) -> Iterator["Client"]:
    """A client of a new bench that has these evals and tools.

    A campaign runs one job, in a process of its own, for each time that its eval is named.
    An eval or a tool may be a command that speaks GradBench's JSON, a tool in `dialect`.
    The intermediary listens on a private socket unless `address` is given. No process or socket
    outlives the block, or this process. It takes over `dashboard`, a listening socket, and serves
    the store's pages there.
    """
    with starting_bench(evals, tools, database, dialect, address, dashboard) as (client, wait):
        wait()
        yield client


@contextmanager
def starting_bench(
    evals: Sequence[str],
    tools: Sequence[str],
    database: str,
    dialect: str,
    address: str = "",
    dashboard: socket.socket | None = None,
) -> Iterator[tuple["Client", Callable[[], object]]]:
    """`local_bench`'s client early on, and a function that waits for the evals and tools."""
    with Fleet(dialect) as fleet:
        fleet.start_bench(evals, tools, database, address, dashboard)
        with fleet.client() as client:
            yield client, fleet.wait_until_ready


@contextmanager
def local_tool(label: str, dialect: str = "current") -> Iterator[str]:
    """The address of one tool in a process of its own, with no bench around it."""
    startable_command("tool", label)
    with Fleet(dialect) as fleet:
        fleet.start("tool", [label])
        yield fleet.wait_until_ready()


def check_labels(evals: Sequence[str], tools: Sequence[str]) -> None:
    """Raises BadInput for one that `local_bench` would not know how to start."""
    for label in evals:
        startable_command("eval", label)
    for label in _local_services(tools):
        startable_command("tool", label)


def _local_services(tools: Sequence[str]) -> list[str]:
    return [*dict.fromkeys(spec.service for spec in map(parse_tool, tools) if not spec.address)]


def _by_process(evals: Sequence[str]) -> Iterator[list[str]]:
    """Installed evals share their processes, which saves an interpreter and its imports each."""
    installed = Counter(name for name in evals if name in plugins.installed("eval"))
    for job in range(max(installed.values(), default=0)):
        yield [name for name, count in installed.items() if count > job]
    yield from ([label] for label in evals if label not in installed)


class Fleet:
    """Processes that end with the block, or with this process."""

    def __init__(self, dialect: str) -> None:
        self._dialect = dialect
        parent = tempfile.gettempdir()
        folder = tempfile.TemporaryDirectory(
            prefix="diffbench-",
            dir=parent if _FIT_FOR_SOCKETS.fullmatch(parent) else "/tmp",
            ignore_cleanup_errors=True,
        )
        self._stack = ExitStack()
        self._path = self._stack.enter_context(folder)
        self._stderr = self._stack.enter_context(stderr_relay())
        self._children: list[tuple[str, subprocess.Popen[bytes]]] = []
        # The addresses of those that are ready, from the last one back.
        self._bound: list[str] = []
        self._shared: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for _, child in self._children:
            assert child.stdin and child.stdout
            with suppress(BrokenPipeError):
                child.stdin.close()
            child.stdout.close()
        # The others' time begins when the intermediary, which is the last, has let them go.
        for group in (self._children[-1:], self._children[:-1]):
            deadline = time.monotonic() + _STOP_SECONDS
            for _, child in group:
                try:
                    child.wait(deadline - time.monotonic())
                except subprocess.TimeoutExpired:
                    child.kill()
                    child.wait()
        self._stack.close()

    def start_bench(
        self,
        evals: Sequence[str],
        tools: Sequence[str],
        database: str,
        address: str = "",
        dashboard: socket.socket | None = None,
    ) -> None:
        """`local_bench` explains the arguments."""
        check_labels(evals, tools)
        self._shared[BLOB_FOLDER] = tempfile.mkdtemp(prefix="blobs-", dir=self._path)
        known = Addresses()
        hints = {plugins.ONLY_MODELS: "1"} if plugins.take_only_models(evals) else {}
        for label in _local_services(tools):
            known.tools[label] = self.start("tool", [label], variables=hints)
        # The user has typed these, so they may see the peer token.
        for spec in map(parse_tool, tools):
            if spec.address:
                known.tools[f"grpc://{spec.address}"] = spec.address
        for names in _by_process(evals):
            listening = self.start("eval", names)
            for name in names:
                known.evals.setdefault(name, []).append(listening)
        if CALLER in (*evals, *tools):
            # The caller keeps the log, and does not say who is at its other end.
            database = f"{self._path}/store.db"
        self.start_intermediary(known, database, address, dashboard)

    def start_intermediary(
        self, known: Addresses, database: str, address: str, dashboard: socket.socket | None
    ) -> None:
        database = database or os.environ.get("DIFFBENCH_DB", "")
        self.start("intermediary", [], address, dashboard, known=asdict(known), database=database)

    def start(
        self,
        kind: str,
        names: Sequence[str],
        address: str = "",
        dashboard: socket.socket | None = None,
        variables: Mapping[str, str] | None = None,
        **order: object,
    ) -> str:
        """Starts one service for all of `names`, and returns the address that it is to bind."""
        inherited = os.environ if address or kind == "intermediary" else for_tools(os.environ)
        own = {**self._shared, **(variables or {}), "TMPDIR": self._path}
        address = address or f"unix:{self._path}/{len(self._children)}.sock"
        title = f"{kind} {', '.join(names)}".strip()
        caller = [os.dup(0), os.dup(1)] if CALLER in names else []
        order["dashboard"] = listener = dashboard.detach() if dashboard else None
        handed = caller if listener is None else [*caller, listener]
        held: list[int] = []
        if kind == "intermediary":
            held += (child.stdin.fileno() for _, child in self._children if child.stdin)
            held += self._stderr.holds
        order["lifelines"] = held
        child = subprocess.Popen(
            # -P: a folder named tvm or onnx in the user's directory must not be imported.
            [sys.executable, "-P", "-m", "diffbench.intermediary.child", title, self._path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr.sink,
            pass_fds=[*handed, *held],
            # With its own session it misses the terminal's Ctrl-C, and can finish in good order.
            start_new_session=True,
            env={**_ONE_THREAD, **inherited, **own},
        )
        self._children.append((title, child))
        for descriptor in handed:
            os.close(descriptor)
        # A user's command runs as it would without us.
        bridging = asdict(Bridging(self._dialect, dict(inherited), caller))
        order |= {"kind": kind, "names": names, "address": address, "bridging": bridging}
        _send(child, order)
        return address

    def client(self) -> "Client":
        """Waits only for the intermediary, which takes uploads while the tools start."""
        # Imported late, while the services start.
        from diffbench.sdk.client import Client

        return Client(self._wait_for(1))

    def wait_until_ready(self) -> str:
        """Returns the address that the last service has bound."""
        return self._wait_for(len(self._children))

    def _wait_for(self, count: int) -> str:
        # The last started is the quickest to fail.
        for title, child in self._children[::-1][len(self._bound) : count]:
            assert child.stdout
            if not (line := child.stdout.readline()):
                raise _ended(title, child)
            if "error" in (answer := json.loads(line)):
                raise (BadInput if answer["bad_input"] else BenchFailure)(answer["error"])
            self._bound.append(str(answer["address"]))
        return self._bound[0]

    def watch(self) -> NoReturn:
        """Raises BenchFailure when a service ends. A ready one says no more until then."""
        pipes = {child.stdout: (title, child) for title, child in self._children if child.stdout}
        closed, _, _ = select.select(pipes, (), ())
        raise _ended(*pipes[closed[0]])


def _ended(title: str, child: subprocess.Popen[bytes]) -> BenchFailure:
    return BenchFailure(f"the {title} service ended with status {child.wait()}")


def _send(child: subprocess.Popen[bytes], order: Mapping[str, object]) -> None:
    assert child.stdin
    child.stdin.write(json.dumps(order).encode() + b"\n")
    child.stdin.flush()
