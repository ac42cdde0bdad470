"""Starts a bench as local processes on private Unix sockets."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING

from diffbench.intermediary.hosting import CALLER, Bridging
from diffbench.sdk import plugins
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

    An eval gets one process each time that it is named, and a campaign runs one job in each.
    An eval or a tool may be a command that speaks GradBench's JSON, a tool in `dialect`.
    The intermediary listens on a private socket unless `address` is given. No process or socket
    outlives the block, or this process. It takes over `dashboard`, a listening socket, and serves
    the store's pages there.
    """
    check_labels(evals, tools)
    # These are timed, so they never run side by side, and one process does for all.
    together = [name for name in plugins.autodiff_evals() if name in evals]
    groups = [together, *([name] for name in evals if name not in together)]
    with _Fleet(dialect) as fleet:
        tool_targets = {
            label: fleet.start("tool", [label])[label] for label in _local_services(tools)
        }
        eval_targets: dict[str, list[str]] = {}
        for group in filter(None, groups):
            for name, target in fleet.start("eval", group).items():
                eval_targets.setdefault(name, []).append(target)
        database = database or os.environ.get("DIFFBENCH_DB", "")
        if CALLER in (*evals, *tools):
            # The caller keeps the log, and does not say who is at its other end.
            database = f"{fleet.folder}/store.db"
        order = {"database": database, "evals": eval_targets, "tools": tool_targets}
        fleet.start("intermediary", [""], address, dashboard, **order)
        # Imported late, while the services start.
        from diffbench.sdk.client import Client

        with Client(fleet.wait_until_ready()["intermediary"]) as client:
            yield client


@contextmanager
def local_tool(label: str, dialect: str = "current") -> Iterator[str]:
    """The address of one tool in a process of its own, with no bench around it."""
    plugins.command_of("tool", label)
    with _Fleet(dialect) as fleet:
        address = fleet.start("tool", [label])[label]
        fleet.wait_until_ready()
        yield address


def check_labels(evals: Sequence[str], tools: Sequence[str]) -> None:
    """Raises BadInput for one that `local_bench` would not know how to start."""
    for label in evals:
        plugins.command_of("eval", label)
    for label in _local_services(tools):
        plugins.command_of("tool", label)


def _local_services(tools: Sequence[str]) -> list[str]:
    return [*dict.fromkeys(spec.service for spec in map(parse_tool, tools) if not spec.address)]


class _Fleet:
    def __init__(self, dialect: str) -> None:
        self._dialect = dialect
        parent = tempfile.gettempdir()
        self._folder = tempfile.TemporaryDirectory(
            prefix="diffbench-",
            dir=parent if _FIT_FOR_SOCKETS.fullmatch(parent) else "/tmp",
            ignore_cleanup_errors=True,
        )
        self.folder = self._folder.name
        self._children: list[tuple[str, subprocess.Popen[bytes]]] = []

    def __enter__(self) -> "_Fleet":
        return self

    def __exit__(self, *error: object) -> None:
        for _, child in self._children:
            assert child.stdin and child.stdout
            with suppress(BrokenPipeError):
                child.stdin.close()
            child.stdout.close()
        deadline = time.monotonic() + _STOP_SECONDS
        for _, child in self._children:
            try:
                child.wait(deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()
        self._folder.cleanup()

    def start(
        self,
        kind: str,
        names: Sequence[str],
        address: str = "",
        dashboard: socket.socket | None = None,
        **order: object,
    ) -> dict[str, str]:
        """Starts one process that serves each of `names`, and returns their addresses."""
        addresses = {
            name: address or f"unix:{self.folder}/{len(self._children)}-{index}.sock"
            for index, name in enumerate(names)
        }
        title = f"{kind} {', '.join(names)}".strip()
        caller = [os.dup(0), os.dup(1)] if CALLER in names else []
        order["dashboard"] = listener = dashboard.detach() if dashboard else None
        handed = caller if listener is None else [*caller, listener]
        child = subprocess.Popen(
            # -P: a folder named tvm or onnx in the user's directory must not be imported.
            [sys.executable, "-P", "-m", "diffbench.intermediary.child", title, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=handed,
            # With its own session it misses the terminal's Ctrl-C, and can finish in good order.
            start_new_session=True,
            env={**_ONE_THREAD, **os.environ, "TMPDIR": self.folder},
        )
        self._children.append((title, child))
        for descriptor in handed:
            os.close(descriptor)
        # A user's command runs as it would without us.
        bridging = asdict(Bridging(self._dialect, dict(os.environ), caller))
        _send(child, {"kind": kind, "addresses": addresses, "bridging": bridging, **order})
        return addresses

    def wait_until_ready(self) -> dict[str, str]:
        """The address that each service has bound."""
        addresses = {}
        # The last started is the quickest to fail.
        for title, child in reversed(self._children):
            assert child.stdout
            if not (line := child.stdout.readline()):
                raise BenchFailure(f"the {title} service ended with status {child.wait()}")
            if "error" in (answer := json.loads(line)):
                raise (BadInput if answer["bad_input"] else BenchFailure)(answer["error"])
            addresses[title] = answer["addresses"][0]
        return addresses


def _send(child: subprocess.Popen[bytes], order: Mapping[str, object]) -> None:
    assert child.stdin
    child.stdin.write(json.dumps(order).encode() + b"\n")
    child.stdin.flush()
