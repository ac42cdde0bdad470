"""`diffbench run`: each eval against each tool, one pair at a time."""

import itertools
from argparse import Namespace

from diffbench.cli.bench import following
from diffbench.cli.output import complain, note, say_json, say_table
from diffbench.sdk.errors import BadInput
from diffbench.sdk.verdicts import SEVERITY, Verdict, outcome_name
from diffbench.v1.intermediary_pb2 import Event


def main(arguments: Namespace) -> int:
    if not arguments.tool:
        raise BadInput("run needs a --tool; diffbench list shows them")
    runs, outcomes = [], set()
    with following(arguments, arguments.eval, arguments.tool) as bench:
        for eval_name, tool in itertools.product(arguments.eval, arguments.tool):
            for event in bench.events(eval_name, [tool], {}):
                _show(event)
            outcome = bench.finished.outcome
            outcomes.add(outcome)
            runs.append(
                {"id": bench.run_id, "eval": eval_name, "tool": tool}
                | {"outcome": outcome_name(outcome)}
            )
            if bench.interrupted:
                break
    if arguments.json:
        say_json({"runs": runs})
    else:
        say_table(list(runs[0]), (list(run.values()) for run in runs))
    return min(outcomes, key=SEVERITY.index) - 1


def _show(event: Event) -> None:
    if event.HasField("round"):
        round_ = event.round
        failure = f"  {round_.failure.message}" if round_.HasField("failure") else ""
        call = f"{round_.function or 'define'} {round_.description}"
        note(f"[{round_.id}] {call:30} {round_.nanoseconds / 1e6:10.3f} ms{failure}")
    elif event.HasField("analysis") and Verdict.from_wire(event.analysis.verdict).accuses:
        note(f"[{event.analysis.round_id}] {event.analysis.message}")
    elif event.finished.message:
        complain(event.finished.message)
