"""`diffbench serve`."""

import signal
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from diffbench.cli import exits
from diffbench.cli.commands.dashboard import with_dashboard
from diffbench.cli.grammar.common import DEFAULT_TOOLS
from diffbench.cli.output import say
from diffbench.intermediary.hosting import Bridging, host_eval, host_tool
from diffbench.sdk import plugins
from diffbench.sdk.errors import BadInput
from diffbench.sdk.machine import cores


def main(arguments: Namespace) -> int:
    if (arguments.kind == "bench") == bool(arguments.name):
        raise BadInput("use serve bench, serve tool NAME or serve eval NAME")
    for flag in ("dashboard", "tool", "jobs", "db"):
        if arguments.name and getattr(arguments, flag) not in (None, "", []):
            raise BadInput(f"--{flag} is for serve bench")
    host = host_tool if arguments.kind == "tool" else host_eval
    service = (
        host(arguments.name, arguments.listen, Bridging(arguments.dialect))
        if arguments.name
        else _bench(arguments)
    )
    with service as address, suppress(KeyboardInterrupt):
        say(f"Listening on {address}")
        while True:
            signal.pause()
    return exits.CLEAN


@contextmanager
def _bench(arguments: Namespace) -> Iterator[str]:
    further_jobs = (arguments.jobs or cores()) - 1
    evals = [*plugins.installed("eval"), *["fuzz", "gradients"] * further_jobs]
    tools = arguments.tool or [*DEFAULT_TOOLS, "manual"]
    terms = {"database": arguments.db, "address": arguments.listen, "dialect": arguments.dialect}
    with with_dashboard(arguments.dashboard, evals, tools, **terms) as client:
        yield client.address
