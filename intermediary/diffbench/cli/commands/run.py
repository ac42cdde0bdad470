"""`diffbench run`: each eval against each tool, one pair at a time."""

import itertools
from argparse import Namespace
from dataclasses import asdict, dataclass, field

from diffbench.cli import exits
from diffbench.cli.bench import Follower, starting
from diffbench.cli.matrix import timings
from diffbench.cli.matrix.choices import Choice, choose
from diffbench.cli.matrix.expectations import Expectations
from diffbench.cli.matrix.logs import Logs
from diffbench.cli.output import complain, note, say, say_json, say_table
from diffbench.intermediary.launcher import check_labels
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.specs import is_name
from diffbench.sdk.verdicts import SEVERITY, outcome_name
from diffbench.v1 import result_pb2


@dataclass
class _Pair:
    choice: Choice
    tool: str
    id: str = ""
    outcome: result_pb2.Outcome.ValueType = result_pb2.OUTCOME_ERROR
    message: str = ""
    rounds: timings.Rounds = field(default_factory=timings.Rounds)

    @property
    def eval_name(self) -> str:
        """A command is known by the module that it asks for."""
        service = self.choice.service
        return service if is_name(service) else self.rounds.module or service


def main(arguments: Namespace) -> int:
    choices = choose(arguments.eval, arguments.eval_flags)
    if not arguments.tool:
        raise BadInput("run needs a --tool; diffbench list shows them")
    if not arguments.remote:
        # A typo in the last pair should not wait for the first to finish.
        check_labels([choice.service for choice in choices], arguments.tool)
    expectations = {
        tool: Expectations(arguments.check, tool) for tool in arguments.tool if arguments.check
    }
    pairs = _run_all(
        list(itertools.starmap(_Pair, itertools.product(choices, arguments.tool))), arguments
    )
    runs = [
        {"id": pair.id, "eval": pair.choice.label, "tool": pair.tool}
        | {"outcome": outcome_name(pair.outcome)}
        | (
            {"expected": "+".join(expectations[pair.tool].of(pair.eval_name))}
            if expectations
            else {}
        )
        for pair in pairs
    ]
    _show(pairs, runs, arguments.json)
    if not expectations or pairs[-1].outcome == result_pb2.OUTCOME_INTERRUPT:
        return min((pair.outcome for pair in pairs), key=SEVERITY.index) - 1
    surprises = [run for run in runs if run["outcome"] not in run["expected"].split("+")]
    for run in surprises:
        complain(f"{run['eval']} on {run['tool']}: {run['outcome']}, expected {run['expected']}")
    return exits.FAULT if surprises else exits.CLEAN


def _run_all(pairs: list[_Pair], arguments: Namespace) -> list[_Pair]:
    """Returns those that were begun. One that cannot start costs the others nothing."""
    logs = Logs(arguments.log, arguments.log_format, len(pairs))
    for count, pair in enumerate(pairs, 1):
        if len(pairs) > 1:
            note(f"{pair.choice.label} on {pair.tool} ({count} of {len(pairs)})")
        try:
            was_interrupted = _run(pair, logs, arguments)
        except (BadInput, BenchFailure) as error:
            if len(pairs) == 1:
                raise
            was_interrupted, pair.message = False, str(error)
        except KeyboardInterrupt:
            was_interrupted = True
        if pair.message:
            complain(pair.message)
        if was_interrupted:
            # Even if the pair was just ending: the rest of the matrix has not been run.
            pair.outcome = result_pb2.OUTCOME_INTERRUPT
            return pairs[:count]
    return pairs


def _run(pair: _Pair, logs: Logs, arguments: Namespace) -> bool:
    """Each pair gets new processes, since a tool that ran out of time is still at work."""
    choice = pair.choice
    with starting(arguments, [choice.service], [pair.tool]) as (client, wait):
        bench = Follower(client, arguments, lambda event: None, wait)
        events = bench.events(
            choice.service, [pair.tool], choice.options, whole_rounds=logs.are_whole
        )
        # A run that is refused must not empty an earlier log.
        started = next(events)
        pair.id = bench.run_id
        with logs.open(choice.label, pair.tool) as write:
            for event in itertools.chain([started], events):
                if not event.HasField("progress"):
                    write(event)
                    pair.rounds.take(event)
        pair.outcome, pair.message = bench.finished.outcome, bench.finished.message
        return bench.interrupted


def _show(pairs: list[_Pair], runs: list[dict[str, str]], as_json: bool) -> None:
    if as_json:
        details = (
            {"message": pair.message, "rounds": list(map(asdict, pair.rounds.timed()))}
            for pair in pairs
        )
        say_json({"runs": [run | more for run, more in zip(runs, details, strict=True)]})
        return
    if rows := list(timings.table([(p.eval_name, p.tool, p.rounds.timed()) for p in pairs])):
        say_table(timings.HEADER, rows)
        say()
    say_table(list(runs[0]), (list(run.values()) for run in runs))
    # Why a pair failed has scrolled away by now, unless it was the last.
    for pair in pairs[:-1]:
        if pair.message:
            say(f"{pair.choice.label} on {pair.tool}: {pair.message}")
