"""`diffbench experiment`: GenDice's study."""

import json
import math
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from diffbench.cli import exits
from diffbench.cli.folders import write_files
from diffbench.cli.output import counted, note, say, say_json
from diffbench.cli.recipe import recipe_fields
from diffbench.cli.status_line import status_line
from diffbench.cli.study.output import claim_folder, show_table
from diffbench.cli.study.report import document, report_files
from diffbench.cli.workers import Link, run_tasks
from diffbench.graphs.experiments.plan import PAPER_RECIPE, PAPER_STRATEGIES, experiments
from diffbench.graphs.experiments.results import comparison_table, results_of
from diffbench.graphs.experiments.trial import Outcome, run_trial, sampling_times
from diffbench.graphs.recipe import Recipe
from diffbench.sdk.errors import BadInput
from diffbench.sdk.machine import cores

# As in the paper.
_SAMPLES = 30


def main(arguments: Namespace) -> int:
    base = replace(PAPER_RECIPE, **recipe_fields(arguments))
    chosen = [
        experiment
        for experiment in experiments(base, arguments.strategies or PAPER_STRATEGIES)
        if not arguments.only or experiment.name in arguments.only
    ]
    arms = list(dict.fromkeys(arm for experiment in chosen for arm in experiment.arms.values()))
    try:
        times = sampling_times(
            arguments.seconds, arguments.interval or arguments.seconds / _SAMPLES
        )
        for recipe in (base, *arms):
            recipe.start()
    except ValueError as error:
        raise BadInput(str(error)) from None
    claim_folder(arguments.out)
    trials, interrupted = _run(arms, times, arguments.repetitions, arguments.jobs or cores())
    results = results_of(chosen, trials)
    if not results:
        note("No trial had finished, so nothing was written")
        return exits.INTERRUPTED
    settings = msgspec.to_builtins(base)
    del settings["strategy"], settings["focus"]
    summary = {"seconds": arguments.seconds, "settings": settings, "experiments": document(results)}
    files = report_files(results, settings)
    write_files(arguments.out, {**files, "results.json": json.dumps(summary, indent=2).encode()})
    if arguments.json:
        say_json(summary)
    else:
        for result in results:
            show_table(comparison_table(result))
            say()
        say(f"Tables and plots are in {arguments.out / 'report.md'}")
    return exits.INTERRUPTED if interrupted else exits.CLEAN


def _run(
    arms: Sequence[Recipe], times: Sequence[float], repetitions: int, jobs: int
) -> tuple[dict[Recipe, list[Outcome]], bool]:
    """Each arm's finished trials, and whether the command was interrupted."""
    # Every arm gets its first trial before any gets a second, in case of Ctrl-C.
    plan = [(arm, arm.seed + repetition) for repetition in range(repetitions) for arm in arms]
    tasks = [partial(_trial, replace(arm, seed=seed), times) for arm, seed in plan]
    seconds, jobs = times[-1], min(jobs, len(tasks))
    note(
        f"{counted(len(tasks), 'trial')} of {seconds:g} CPU seconds in {counted(jobs, 'job')}: "
        f"at least {math.ceil(len(tasks) / jobs) * seconds:,.0f} s, --seed {arms[0].seed}"
    )
    total = len(tasks) * seconds
    with status_line() as show:
        outcomes, interrupted = run_tasks(
            tasks, jobs, lambda spent: show(f"{spent:,.0f} of {total:,.0f} CPU seconds")
        )
    trials = defaultdict(list)
    for position, outcome in outcomes.items():
        if outcome:
            trials[plan[position][0]].append(outcome)
    return trials, interrupted


def _trial(recipe: Recipe, times: Sequence[float], link: Link) -> Outcome | None:
    # In CPU time, a trial that shares its core is slower to end and no worse off.
    def clock() -> float:
        link.report(min(now := time.process_time(), times[-1]))
        return now

    return run_trial(recipe, times, clock, link.stopping)
