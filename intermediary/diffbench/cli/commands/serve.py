"""`diffbench serve`."""

import os
import signal
from argparse import Namespace
from contextlib import suppress
from typing import NoReturn

from diffbench.cli import exits
from diffbench.cli.commands.dashboard import announce, listening
from diffbench.cli.grammar.common import DEFAULT_TOOLS
from diffbench.cli.output import say
from diffbench.intermediary.hosting import Addresses, Bridging, calm_collector, host_eval, host_tool
from diffbench.intermediary.launcher import Fleet
from diffbench.sdk import plugins
from diffbench.sdk.errors import BadInput
from diffbench.sdk.machine import cores
from diffbench.sdk.specs import parse_tool

_KINDS_THAT_TAKE = {
    **dict.fromkeys(("dashboard", "tool", "db"), ("bench", "intermediary")),
    **dict.fromkeys(("evals", "eval", "optional_tool"), ("intermediary",)),
    "jobs": ("bench", "intermediary", "evals"),
}


def main(arguments: Namespace) -> int:
    if (arguments.kind in ("tool", "eval")) != bool(arguments.name):
        raise BadInput("use serve bench, intermediary, evals, tool NAME or eval NAME")
    for flag, kinds in _KINDS_THAT_TAKE.items():
        if arguments.kind not in kinds and getattr(arguments, flag):
            raise BadInput(f"--{flag.replace('_', '-')} is for serve {' or '.join(kinds)}")
    if arguments.name:
        _serve_here(arguments)
    with suppress(KeyboardInterrupt), Fleet(arguments.dialect) as fleet:
        _serve_fleet(arguments, fleet)
    return exits.CLEAN


def _serve_here(arguments: Namespace) -> NoReturn:
    host = host_tool if arguments.kind == "tool" else host_eval
    service = host(arguments.name, arguments.listen, Bridging(arguments.dialect))
    with service as address, suppress(KeyboardInterrupt):
        calm_collector()
        say(f"Listening on {address}")
        while True:
            signal.pause()
    # A thread that is stuck inside a tool must not keep the process alive.
    os._exit(exits.CLEAN)


def _serve_fleet(arguments: Namespace, fleet: Fleet) -> NoReturn:
    jobs, evals = arguments.jobs or cores(), [*plugins.installed("eval")]
    with listening(arguments.dashboard) as (listener, link):
        terms = arguments.db, arguments.listen, listener
        if arguments.kind == "bench":
            tools = arguments.tool or [*DEFAULT_TOOLS, "manual"]
            fleet.start_bench(evals * jobs, tools, *terms)
        elif arguments.kind == "intermediary":
            fleet.start_intermediary(_addresses(arguments, jobs), *terms)
        else:
            for address in reversed(_consecutive(arguments.listen, jobs)):
                fleet.start("eval", evals, address)
    address = fleet.wait_until_ready()
    announce(link)
    say(f"Listening on {address}")
    # A bench that has lost one tool is still of use for the others.
    while arguments.kind == "bench":
        signal.pause()
    fleet.watch()


def _addresses(arguments: Namespace, jobs: int) -> Addresses:
    known = Addresses()
    for name, address in map(_placed, arguments.eval):
        known.evals.setdefault(name, []).append(address)
    if arguments.evals:
        addresses = _consecutive(_checked(arguments.evals), jobs)
        for name in plugins.installed("eval"):
            known.evals.setdefault(name, addresses)
    for text, command in [*((text, "") for text in arguments.tool), *arguments.optional_tool]:
        label, address = _placed(text)
        spec = parse_tool(label)
        if spec.settings or spec.address:
            raise BadInput(f"{label} cannot name a service; settings are for each run to set")
        if spec.service in known.tools:
            raise BadInput(f"tool {label} is given twice; join its replicas' addresses by commas")
        known.tools[spec.service] = address
        if command:
            known.advice[spec.service] = f"to start it: {command}"
    return known


def _placed(text: str) -> tuple[str, str]:
    name, _, address = text.rpartition("=")
    if not name:
        raise BadInput(f"{text!r} is not of the form NAME=ADDRESS")
    return name, _checked(address)


def _checked(address: str) -> str:
    if address.startswith("unix:"):
        return address
    with suppress(BadInput):
        return parse_tool(f"grpc://{address.removeprefix('grpc://')}").address
    raise BadInput(f"{address!r} is not of the form HOST:PORT or unix:PATH")


def _consecutive(address: str, count: int) -> list[str]:
    """An address for each process of `serve evals`."""
    if count == 1:
        return [address]
    host, _, port = address.rpartition(":")
    if host == "unix" or not port.isdecimal() or not 0 < int(port) <= 2**16 - count:
        raise BadInput(f"{count} jobs need {count} ports in a row, which {address} does not begin")
    return [f"{host}:{int(port) + index}" for index in range(count)]
