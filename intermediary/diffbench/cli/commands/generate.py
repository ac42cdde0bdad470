"""`diffbench generate`. It needs no tool, so it calls the library."""

import itertools
import math
import time
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import msgspec

from diffbench.cli import exits
from diffbench.cli.bench import cores
from diffbench.cli.folders import write_files
from diffbench.cli.output import counted, say, say_json
from diffbench.cli.recipe import recipe_fields
from diffbench.graphs.files import case_files
from diffbench.graphs.recipe import DEFAULT_SECONDS, Recipe
from diffbench.graphs.serde import to_model
from diffbench.sdk.errors import BadInput


def main(arguments: Namespace) -> int:
    recipe = msgspec.convert(recipe_fields(arguments), Recipe)
    try:
        recipe.start()
    except ValueError as error:
        raise BadInput(str(error)) from None
    if arguments.out and arguments.out.exists() and any(arguments.out.iterdir()):
        raise BadInput(f"{arguments.out} is not empty; name a new folder")
    jobs = arguments.jobs or cores()
    limit = arguments.seconds or (math.inf if arguments.count else DEFAULT_SECONDS)
    work = partial(_work, recipe, jobs, limit, arguments.count or math.inf, arguments.out)
    start = time.monotonic()
    with ProcessPoolExecutor(jobs) as pool:
        models = sum(pool.map(work, range(jobs)))
    seconds = time.monotonic() - start
    if arguments.json:
        say_json({"models": models, "seconds": seconds, "seed": recipe.seed})
    else:
        say(f"{counted(models, 'model')} in {seconds:.1f} s, --seed {recipe.seed}")
    return exits.CLEAN


def _work(
    recipe: Recipe, jobs: int, seconds: float, count: float, out: Path | None, job: int
) -> int:
    strategy, deadline, made = recipe.start(), time.monotonic() + seconds, 0
    for index in itertools.count(job, jobs):
        if index >= count or time.monotonic() > deadline:
            break
        case = strategy.generate(index)
        if out:
            write_files(out / f"model-{index:06}", case_files(case))
        else:
            to_model(case.graph).SerializeToString()
        made += 1
    return made
