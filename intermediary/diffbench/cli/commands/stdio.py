"""`diffbench stdio`: a run in which the caller, speaking GradBench's JSON, is the other side."""

from argparse import Namespace
from contextlib import ExitStack

from diffbench.cli import exits
from diffbench.cli.matrix.choices import Choice, choose
from diffbench.cli.parser import fail_under_gradbench
from diffbench.intermediary.hosting import CALLER
from diffbench.intermediary.launcher import local_bench
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.wire import MAX_TIMEOUT_SECONDS


def main(arguments: Namespace) -> int:
    with ExitStack() as stack:
        try:
            choice, tool = _sides(arguments)
            bench = local_bench([choice.service], [tool], dialect=arguments.dialect)
            # The caller has a timeout of its own.
            run = stack.enter_context(bench).run(
                choice.service, [tool], choice.options, timeout_seconds=MAX_TIMEOUT_SECONDS
            )
            if message := run.wait().message:
                raise BenchFailure(message)
        except (Exception, KeyboardInterrupt) as error:
            # Before the bench stops, which sends the original dialect's end.
            if arguments.kind == "eval":
                fail_under_gradbench(str(error) or "interrupted")
            raise
    return exits.CLEAN


def _sides(arguments: Namespace) -> tuple[Choice, str]:
    if arguments.kind == "tool":
        if arguments.eval_flags:
            raise BadInput("a tool takes settings, as in name:key=value, and no flags after --")
        return Choice(CALLER, CALLER), arguments.name
    choice, *others = choose([arguments.name], arguments.eval_flags)
    if others:
        raise BadInput("stdio takes one eval")
    return choice, CALLER
