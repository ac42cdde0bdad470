"""Serves each kind of service. Each import is late: a process needs only its own."""

import gc
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from diffbench.sdk import heap, plugins
from diffbench.sdk.errors import BadInput
from diffbench.sdk.specs import parse_tool

# The label of a tool or an eval that is whoever holds our standard input and output.
CALLER = "<stdio>"
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
# What Linux reads of a program to decide how to start it.
_HEAD_BYTES = 256
_SCRIPT = re.compile(rb"#![ \t]*([^ \t\n\0]+)")


@dataclass(frozen=True)
class Bridging:
    """How to reach what speaks GradBench's JSON."""

    # A tool's dialect, "current" or "original". An eval's shows in what it says.
    dialect: str = "current"
    # For a command; None for this process's.
    environment: Mapping[str, str] | None = None
    # The descriptors on which to read and write, for CALLER.
    caller: Sequence[int] = ()


@dataclass(frozen=True)
class Addresses:
    """Where an intermediary's services are, as `host:port` or `unix:PATH`."""

    # One for each job that the eval can run in parallel.
    evals: dict[str, list[str]] = field(default_factory=dict)
    tools: dict[str, str] = field(default_factory=dict)
    # How to start each tool that may not be running.
    advice: dict[str, str] = field(default_factory=dict)


def calm_collector() -> None:
    """For a service that is ready. It would walk every imported module, many times a second."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def startable_command(kind: plugins.Kind, label: str) -> list[str]:
    """As `plugins.command_of`. A mistyped command must not be stored as a tool that fails."""
    command = plugins.command_of(kind, label)
    if command and label != CALLER and (obstacle := _obstacle(command[0])):
        raise BadInput(f"cannot use {kind} {label}: {obstacle}")
    return command


def _obstacle(program: str) -> str:
    if not (path := shutil.which(program)):
        is_there = os.sep in program and Path(program).is_file()
        return f"{program} is not executable" if is_there else f"there is no program {program}"
    # A binary may be run without being readable.
    with suppress(PermissionError), Path(path).open("rb") as file:
        head = file.read(_HEAD_BYTES)
        if script := _SCRIPT.match(head):
            if not os.access(script[1], os.X_OK):
                return f"{program} begins with #! and {os.fsdecode(script[1])!r}, which is missing"
        elif b"\0" not in head:
            return f"{program} is no binary, and does not begin with #! and an interpreter"
    return ""


@contextmanager
def host_tool(label: str, address: str, bridging: Bridging) -> Iterator[str]:
    if command := startable_command("tool", label):
        from diffbench.intermediary.bridge.peers import Peers
        from diffbench.intermediary.bridge.tool import JsonTool

        peers = Peers(command, bridging.environment, bridging.caller)
        tool = JsonTool(label, peers, is_original=bridging.dialect == "original")
    else:
        spec = parse_tool(label)
        if spec.settings:
            settings = ", ".join(spec.settings)
            raise BadInput(f"{settings} is for each run to set, not for the service")
        tool = plugins.find("tool", spec.name).load().open(spec.launch_options)
    from diffbench.sdk.serving import serve_tool

    with serve_tool(tool, address) as bound:
        yield bound


@contextmanager
def host_eval(label: str, address: str, bridging: Bridging) -> Iterator[str]:
    from diffbench.sdk.serving import serve_eval

    heap.share_one_heap()
    if command := startable_command("eval", label):
        from diffbench.intermediary.bridge.eval import json_eval
        from diffbench.intermediary.bridge.peers import Peers

        with (
            closing(Peers(command, bridging.environment, bridging.caller)) as peers,
            serve_eval(json_eval(label, peers), address) as bound,
        ):
            yield bound
    else:
        with serve_eval(plugins.find("eval", label).load(), address) as bound:
            yield bound


def host_evals(names: Sequence[str], address: str) -> AbstractContextManager[str]:
    """Several installed evals, as one service."""
    from diffbench.sdk.serving import serve_eval

    heap.share_one_heap()
    return serve_eval({name: plugins.find("eval", name).load() for name in names}, address)


def host_intermediary(
    known: Addresses, database: str, address: str, dashboard: int | None, lifelines: Sequence[int]
) -> AbstractContextManager[str]:
    """`lifelines` are descriptors that keep the services which were started beside it alive."""
    from diffbench.intermediary.registry import Registry
    from diffbench.intermediary.service import serve_intermediary
    from diffbench.sdk import wire

    def target(peer: str) -> str:
        return peer if wire.is_socket(peer) else wire.host_target(peer)

    def dismiss() -> None:
        for descriptor in lifelines:
            os.close(descriptor)

    heap.share_one_heap()
    registry = Registry(
        {name: [*map(target, jobs)] for name, jobs in known.evals.items()},
        {label: target(peer) for label, peer in known.tools.items()},
        open_addresses=wire.is_loopback(address),
        advice=known.advice,
    )
    return serve_intermediary(registry, database, address, dashboard, dismiss)
