"""Serves each kind of service. Each import is late: a process needs only its own."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field

from diffbench.sdk import heap, plugins
from diffbench.sdk.errors import BadInput
from diffbench.sdk.specs import parse_tool

# The label of a tool or an eval that is whoever holds our standard input and output.
CALLER = "<stdio>"
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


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


@contextmanager
def host_tool(label: str, address: str, bridging: Bridging) -> Iterator[str]:
    if command := plugins.command_of("tool", label):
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
    if command := plugins.command_of("eval", label):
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
    known: Addresses, database: str, address: str, dashboard: int | None
) -> AbstractContextManager[str]:
    from diffbench.intermediary.registry import Registry
    from diffbench.intermediary.service import serve_intermediary
    from diffbench.sdk import wire

    def target(peer: str) -> str:
        return peer if wire.is_socket(peer) else wire.host_target(peer)

    heap.share_one_heap()
    registry = Registry(
        {name: [*map(target, jobs)] for name, jobs in known.evals.items()},
        {label: target(peer) for label, peer in known.tools.items()},
        open_addresses=wire.is_loopback(address),
        advice=known.advice,
    )
    return serve_intermediary(registry, database, address, dashboard)
