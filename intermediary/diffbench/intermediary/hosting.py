"""Serves a tool or an eval by its label. Each import is late: a process needs only its own."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

from diffbench.sdk import plugins
from diffbench.sdk.errors import BadInput
from diffbench.sdk.specs import parse_tool

# The label of a tool or an eval that is whoever holds our standard input and output.
CALLER = "<stdio>"


@dataclass(frozen=True)
class Bridging:
    """How to reach what speaks GradBench's JSON."""

    # A tool's dialect, "current" or "original". An eval's shows in what it says.
    dialect: str = "current"
    # For a command; None for this process's.
    environment: Mapping[str, str] | None = None
    # The descriptors on which to read and write, for CALLER.
    caller: Sequence[int] = ()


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
