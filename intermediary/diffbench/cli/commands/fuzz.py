"""`diffbench fuzz`."""

import os
from argparse import Namespace
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from diffbench.cli.bench import cores, following
from diffbench.cli.harvest import Harvest
from diffbench.cli.known import read_known
from diffbench.cli.output import counted, note, say, say_json
from diffbench.cli.parser import DEFAULT_TOOLS
from diffbench.cli.recipe import recipe_fields
from diffbench.cli.status_line import status_line
from diffbench.sdk.errors import BadInput

_COUNTS = (
    *("models", "models_compared", "models_cut", "operators", "operators_compared"),
    *("refusals", "unconfirmed"),
)


def main(arguments: Namespace) -> int:
    tools = arguments.tool or DEFAULT_TOOLS
    harvest = Harvest(arguments.out, read_known(arguments.known))
    _require_writable(arguments.out)
    recipe = recipe_fields(arguments)
    options = {
        "seconds": arguments.seconds,
        "count": arguments.count,
        "reduce": not arguments.no_reduce,
        "recipe": recipe,
    }
    seconds = 0.0
    with (
        following(arguments, ["fuzz"] * (arguments.jobs or cores()), tools) as bench,
        status_line() as show,
    ):
        for event in bench.events("fuzz", tools, options, arguments.jobs or 0):
            harvest.take(event)
            seconds = event.elapsed_nanoseconds / 1e9
            if event.HasField("started"):
                names = (f"{t.label} {t.description.version}" for t in event.started.tools)
                jobs = counted(event.started.jobs, "job")
                note(f"Fuzzing {' and '.join(names)} with {jobs}, --seed {recipe['seed']}")
            elif event.HasField("progress"):
                show(_summary(event.progress.counters, len(harvest.findings), seconds))
        counters: Counter[str] = Counter(dict(bench.finished.counters))
    if arguments.json:
        screened = counters["screened_tool_nanoseconds"]
        say_json(
            {
                "run": bench.run_id,
                "seed": recipe["seed"],
                "seconds": seconds,
                **{name: int(counters[name]) for name in _COUNTS},
                "decided": counters["elements_decided"] / (counters["elements"] or 1),
                "stock_share": counters["stock_nanoseconds"] / screened if screened else 1.0,
                "findings": harvest.findings,
            }
        )
    else:
        harvest.say_table()
        say(_summary(counters, len(harvest.findings), seconds))
    bench.raise_if_failed()
    return harvest.exit_status


def _require_writable(out: Path) -> None:
    """Better to hear of it now than at the first finding."""
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise BadInput(f"cannot save findings in {out}: {nearest} is not a writable folder")


def _summary(counters: Mapping[str, float], findings: int, seconds: float) -> str:
    models, operators = counters.get("models", 0), counters.get("operators", 0)
    compared = counters.get("operators_compared", 0) / (operators or 1)
    return (
        f"{counted(findings, 'finding')} in {seconds:.0f} s, from {counted(models, 'model')} with "
        f"{counted(operators, 'operator')} ({compared:.0%} compared on every tool)"
    )
