"""Starts a bench as local processes on private Unix sockets."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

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
) -> Iterator["Client"]:
    """A client of a new bench that has these evals and tools.

    An eval gets one process each time that it is named, and a campaign runs one job in each.
    The intermediary listens on a private socket unless `address` is given. No process or socket
    outlives the block, or this process.
    """
    specs = [parse_tool(label) for label in tools]
    services = {spec.service: spec.name for spec in specs if not spec.address}
    for name in services.values():
        plugins.find("tool", name)
    for name in evals:
        plugins.find("eval", name)
    with _Fleet() as fleet:
        registry = {
            "tools": {service: fleet.start("tool", service) for service in services},
            "evals": {
                name: [fleet.start("eval", name) for _ in range(count)]
                for name, count in Counter(evals).items()
            },
        }
        database = database or os.environ.get("DIFFBENCH_DB", "")
        fleet.start("intermediary", "", address, database=database, **registry)
        # Imported late, while the services start.
        from diffbench.sdk.client import Client

        with Client(fleet.wait_until_ready()["intermediary"]) as client:
            yield client


class _Fleet:
    def __init__(self) -> None:
        parent = tempfile.gettempdir()
        self._folder = tempfile.TemporaryDirectory(
            prefix="diffbench-",
            dir=parent if _FIT_FOR_SOCKETS.fullmatch(parent) else "/tmp",
            ignore_cleanup_errors=True,
        )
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

    def start(self, kind: str, name: str, address: str = "", **order: object) -> str:
        folder = self._folder.name
        address = address or f"unix:{folder}/{len(self._children)}.sock"
        title = f"{kind} {name}".strip()
        child = subprocess.Popen(
            # -P: a folder named tvm or onnx in the user's directory must not be imported.
            [sys.executable, "-P", "-m", "diffbench.intermediary.child", title, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # With its own session it misses the terminal's Ctrl-C, and can finish in good order.
            start_new_session=True,
            env={**_ONE_THREAD, **os.environ, "TMPDIR": folder},
        )
        self._children.append((title, child))
        _send(child, {"kind": kind, "name": name, "address": address, **order})
        return address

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
            addresses[title] = answer["address"]
        return addresses


def _send(child: subprocess.Popen[bytes], order: Mapping[str, object]) -> None:
    assert child.stdin
    child.stdin.write(json.dumps(order).encode() + b"\n")
    child.stdin.flush()
