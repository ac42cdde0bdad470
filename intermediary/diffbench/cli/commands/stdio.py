"""`diffbench stdio`: a run in which the caller, speaking GradBench's JSON, is the other side."""

import json
from argparse import Namespace

from diffbench.cli import exits
from diffbench.cli.matrix.choices import Choice, choose
from diffbench.intermediary.hosting import CALLER
from diffbench.intermediary.launcher import local_bench
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.wire import MAX_TIMEOUT_SECONDS


def main(arguments: Namespace) -> int:
    if arguments.kind == "tool":
        if arguments.eval_flags:
            raise BadInput("a tool takes settings, as in name:key=value, and no flags after --")
        _converse(Choice(CALLER, CALLER), arguments.name, arguments.dialect)
        return exits.CLEAN
    choice, *others = choose([arguments.name], arguments.eval_flags)
    try:
        if others:
            raise BadInput("stdio takes one eval")
        _converse(choice, CALLER, arguments.dialect)
    except (BadInput, BenchFailure) as error:
        # GradBench ignores an eval's exit status, but fails on a message that it does not know.
        print(json.dumps({"kind": "error", "error": str(error)}))
        raise
    return exits.CLEAN


def _converse(choice: Choice, tool: str, dialect: str) -> None:
    with local_bench([choice.service], [tool], dialect=dialect) as client:
        # The caller has a timeout of its own.
        run = client.run(
            choice.service, [tool], choice.options, timeout_seconds=MAX_TIMEOUT_SECONDS
        )
        if message := run.wait().message:
            raise BenchFailure(message)
