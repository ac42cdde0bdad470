"""`diffbench list`."""

from argparse import Namespace

from diffbench.cli import exits
from diffbench.cli.bench import connect
from diffbench.cli.output import say, say_json
from diffbench.sdk import plugins


def main(arguments: Namespace) -> int:
    if arguments.remote:
        with connect(arguments) as client:
            names = {"evals": client.evals, "tools": client.tools}
    else:
        names = {"evals": [*plugins.installed("eval")], "tools": [*plugins.installed("tool")]}
    if arguments.json:
        say_json(names)
    else:
        for kind, found in names.items():
            say(f"{kind}: {', '.join(found)}")
    return exits.CLEAN
