"""`diffbench fuzz`."""

import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import starmap
from pathlib import Path

from diffbench.cli import exits
from diffbench.cli.bench import Follower, connect, following
from diffbench.cli.grammar.common import DEFAULT_TOOLS
from diffbench.cli.harvest import Harvest
from diffbench.cli.known import read_known
from diffbench.cli.output import complain, counted, note, say, say_json
from diffbench.cli.recipe import recipe_fields
from diffbench.cli.status_line import status_line
from diffbench.cli.tested import joined
from diffbench.sdk.errors import BadInput
from diffbench.sdk.machine import cores
from diffbench.sdk.values import decode_struct
from diffbench.v1.intermediary_pb2 import Event

_COUNTS = (
    *("models", "models_compared", "models_cut", "operators", "operators_compared"),
    *("refusals", "unconfirmed"),
)
# Each with the package that it needs.
_AUTODIFF_TOOLS = {"tvm": "tvm", "jax": "jax", "pytorch": "torch"}


def main(arguments: Namespace) -> int:
    eval_name, tools = "fuzz", arguments.tool or DEFAULT_TOOLS
    if arguments.gradients:
        eval_name, tools = "gradients", arguments.tool or _autodiff_tools(arguments)
    harvest = Harvest(arguments.out, read_known(arguments.known), any_copy=True)
    _require_writable(arguments.out)
    recipe = recipe_fields(arguments)
    options = {
        "seconds": arguments.seconds,
        "count": arguments.count,
        "reduce": not arguments.no_reduce,
        "recipe": recipe,
    }
    seconds, jobs = 0.0, 0
    tested: list[range] = []
    with _campaign(arguments, eval_name, tools, options) as (bench, events), status_line() as show:
        for event in events:
            harvest.take(event)
            seconds = event.elapsed_nanoseconds / 1e9
            if event.HasField("started"):
                names = (f"{t.label} {t.description.version}" for t in event.started.tools)
                jobs = event.started.jobs
                how = f"on {arguments.scheduler}" if arguments.scheduler else f"--jobs {jobs}"
                note(f"Fuzzing {' and '.join(names)} with --seed {recipe['seed']} {how}")
            elif event.HasField("report"):
                tested += starmap(range, decode_struct(event.report)["tested"])
            elif event.HasField("progress"):
                show(_summary(event.progress.counters, len(harvest.findings), seconds))
        counters: Counter[str] = Counter(dict(bench.finished.counters))
    if arguments.json:
        screened = counters["screened_tool_nanoseconds"]
        say_json(
            {
                "run": bench.run_id,
                "seed": recipe["seed"],
                "jobs": jobs,
                "seconds": seconds,
                "tested": [[seeds.start, seeds.stop] for seeds in joined(tested)],
                **{name: int(counters[name]) for name in _COUNTS},
                "decided": counters["elements_decided"] / (counters["elements"] or 1),
                "stock_share": counters["stock_nanoseconds"] / screened if screened else 1.0,
                **(_derivative_fields(tools, counters) if arguments.gradients else {}),
                "findings": harvest.findings,
            }
        )
    else:
        harvest.say_table()
        say(_summary(counters, len(harvest.findings), seconds))
        for tool in tools if arguments.gradients else ():
            say(f"{tool}: {counted(counters[f'gradient of {tool}'], 'operator')} differentiated")
    bench.raise_if_failed()
    if bench.interrupted:
        return harvest.exit_status or exits.INTERRUPTED
    _require_coverage(arguments, tools, counters, harvest)
    return harvest.exit_status


def _autodiff_tools(arguments: Namespace) -> list[str]:
    if arguments.remote:
        with connect(arguments) as client:
            served = client.tools
        tools = [name for name in _AUTODIFF_TOOLS if name in served] or ["tvm"]
    else:
        tools = [name for name, package in _AUTODIFF_TOOLS.items() if find_spec(package)]
    if absent := [name for name in _AUTODIFF_TOOLS if name not in tools]:
        install = f"not installed: pip install 'diffbench[{','.join(absent)}]'"
        why = "not served by that bench" if arguments.remote else install
        note(f"Skipping {' and '.join(absent)}, {why}")
    return tools


def _derivative_fields(tools: Sequence[str], counters: Counter[str]) -> dict[str, object]:
    functions = ("gradient", "tangent")
    return {
        "nonzero": counters["elements_nonzero"] / (counters["elements"] or 1),
        "tools": {t: {f: int(counters[f"{f} of {t}"]) for f in functions} for t in tools},
    }


@contextmanager
def _campaign(
    arguments: Namespace, eval_name: str, tools: Sequence[str], options: Mapping[str, object]
) -> Iterator[tuple[Follower, Iterator[Event]]]:
    if arguments.scheduler is None:
        with following(arguments, [eval_name] * (arguments.jobs or cores()), tools) as bench:
            yield bench, bench.events(eval_name, tools, options, arguments.jobs or 0)
        return
    if arguments.jobs:
        raise BadInput("--jobs does not go with --scheduler: a worker runs one job for each thread")
    if not find_spec("distributed"):
        raise BadInput("--scheduler needs Dask: pip install 'diffbench[dask]'")
    from diffbench.cli.cluster.campaign import on_cluster

    with on_cluster(arguments, eval_name, tools, options) as campaign:
        yield campaign


def _require_coverage(
    arguments: Namespace, tools: Sequence[str], counters: Counter[str], harvest: Harvest
) -> None:
    """A campaign that never reached what it was asked about must not pass for a clean one."""
    listed = arguments.ops if arguments.ops not in (None, "all", "gendice") else ""
    focus = _names(",".join(arguments.focus or ()))
    missed = [op for op in dict.fromkeys(focus + _names(listed)) if not counters[f"compared {op}"]]
    # The eval counts what it holds to be compared, and the models that one tool missed by itself.
    is_empty = not any(count for name, count in counters.items() if name.startswith("compared "))
    idle = [tool for tool in tools if 0 < counters["models"] == counters[f"models lost on {tool}"]]
    if is_empty:
        problem = "no operator was compared"
    elif idle:
        problem = f"no operator was compared on {' or '.join(idle)}"
    elif missed:
        problem = f"never compared: {', '.join(missed)}"
    else:
        return
    problem += " (a tool refuses or fails, or the campaign was too short)"
    if not harvest.findings and (is_empty or set(focus) & set(missed)):
        raise BadInput(problem)
    # Another tool's known bugs do not explain why this one compared nothing.
    accused = {finding["tool"] for finding in harvest.findings}
    if harvest.exit_status == exits.CLEAN and not accused.issuperset(idle):
        raise BadInput(problem)
    complain(problem)


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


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
