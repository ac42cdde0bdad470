"""`diffbench generate`. It needs no tool, so it calls the library."""

import itertools
import math
import time
from argparse import Namespace
from functools import partial

import msgspec

from diffbench.cli import exits
from diffbench.cli.folders import write_files
from diffbench.cli.output import counted, note, say, say_json
from diffbench.cli.recipe import recipe_fields
from diffbench.cli.status_line import status_line
from diffbench.cli.study.output import claim_folder, show_table
from diffbench.cli.workers import Link, run_tasks
from diffbench.graphs.files import case_files
from diffbench.graphs.ir import Case
from diffbench.graphs.metrics.corpus import Corpus
from diffbench.graphs.metrics.sampling import outlined
from diffbench.graphs.metrics.scope import measured_operators
from diffbench.graphs.metrics.tables import summary_table
from diffbench.graphs.recipe import DEFAULT_SECONDS, Recipe
from diffbench.graphs.serde import to_model
from diffbench.graphs.strategies.persistence import persist
from diffbench.graphs.strategies.strategy import Strategy
from diffbench.sdk.errors import BadInput
from diffbench.sdk.machine import cores


def main(arguments: Namespace) -> int:
    recipe = msgspec.convert(recipe_fields(arguments), Recipe)
    try:
        strategy = recipe.start()
    except ValueError as error:
        raise BadInput(str(error)) from None
    if arguments.out:
        claim_folder(arguments.out)
    jobs = arguments.jobs or cores()
    jobs = min(jobs, arguments.count or jobs)
    note(f"Generating with {recipe.strategy} in {counted(jobs, 'job')}, --seed {recipe.seed}")
    start = time.monotonic()
    deadline = start + (arguments.seconds or (math.inf if arguments.count else DEFAULT_SECONDS))
    tasks = [partial(_work, strategy, arguments, deadline, job, jobs) for job in range(jobs)]
    with status_line() as show:
        results, interrupted = run_tasks(
            tasks, jobs, lambda models: show(_summary(models, time.monotonic() - start))
        )
    seconds = time.monotonic() - start
    models, corpus = 0, Corpus()
    for made, part in results.values():
        models += made
        corpus.merge(part)
    operators = tuple(dict.fromkeys((*measured_operators(recipe.ops), *strategy.focus)))
    metrics = corpus.metrics(operators, strategy.settings.max_inputs) if arguments.metrics else {}
    gave_up = not arguments.seconds and models < (arguments.count or 0)
    if timeout := not interrupted and (gave_up or not models):
        note(f"Timeout: {recipe.strategy} made {counted(models, 'model')} with these settings")
    if arguments.json:
        counts = {"models": models, "seconds": seconds, "seed": recipe.seed, "jobs": jobs}
        say_json({**counts, "timeout": timeout, "metrics": metrics})
    else:
        summary = f"{_summary(models, seconds)}, --seed {recipe.seed}"
        if metrics:
            show_table(summary_table(summary, models, metrics))
        else:
            say(summary)
        note(f"They are in {arguments.out}/" if arguments.out else "To keep them: --out DIR")
    return exits.INTERRUPTED if interrupted else exits.CLEAN


def _summary(models: float, seconds: float) -> str:
    return f"{counted(models, 'model')} in {seconds:.1f} s"


def _work(
    strategy: Strategy, arguments: Namespace, deadline: float, job: int, jobs: int, link: Link
) -> tuple[int, Corpus]:
    """Makes every `jobs`-th model. Returns their number, and their metrics if those are wanted."""
    made, corpus = 0, Corpus()

    def measured(index: int) -> Case:
        case, outline = outlined(strategy, index)
        corpus.add(outline)
        return case

    def over() -> bool:
        return time.monotonic() > deadline or link.stopping()

    generate = measured if arguments.metrics else strategy.generate
    # A count alone would never end a search that finds nothing.
    patience = arguments.seconds or DEFAULT_SECONDS
    count = arguments.count
    for index in range(job, count, jobs) if count else itertools.count(job, jobs):
        case = persist(generate, index, over, patience)
        if case is None:
            break
        if arguments.out:
            write_files(arguments.out / f"model-{index:06}", case_files(case))
        else:
            to_model(case.graph).SerializeToString()
        made += 1
        link.report(made)
    return made, corpus
