"""How does `dice` compare with the original GenDice, and do the two agree on the metrics?

Takes the path of a clone of github.com/GenDiceDeveloper/GenDice, whose code it runs but never
changes. The two sides take turns in one process, and all times are CPU seconds.
"""

import argparse
import ast
import contextlib
import gc
import itertools
import re
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx

from diffbench.cli.grammar.graphs import GENDICE_GLUE
from diffbench.cli.workers import COLLECTOR_THRESHOLD
from diffbench.graphs.metrics.corpus import GRAPH_LEVEL, Corpus
from diffbench.graphs.metrics.outline import model_outline
from diffbench.graphs.metrics.sampling import outlined
from diffbench.graphs.metrics.tables import METRICS
from diffbench.graphs.recipe import Recipe
from diffbench.graphs.serde import passes_full_check, to_model
from diffbench.graphs.settings import GENDICE

SIZES = ((1, 30), (10, 10), (100, 100))
TURN_SECONDS = 0.1
# No figure repeats another's models, whose shapes the serializer would still have in its caches.
SEEDS = itertools.count()
Step = Callable[[], object]


class Original:
    """gen.py without its endless main loop, and so without the log that it writes there."""

    def __init__(self, clone: Path, least: int, most: int) -> None:
        script = ast.parse((clone / "gen.py").read_text())
        last = max(n for n, part in enumerate(script.body) if isinstance(part, ast.FunctionDef))
        del script.body[last + 1 :]
        for unused in ("netron", "onnxruntime"):
            sys.modules.setdefault(unused, ModuleType(unused))
        arguments = ["gen.py", f"--minnode={least}", f"--maxnode={most}", "--pickrate=0.95"]
        self._names: dict[str, Any] = {}
        with patch.multiple(sys, argv=arguments, path=[".", *sys.path], dont_write_bytecode=True):
            exec(compile(script, "gen.py", "exec"), self._names)
        np.random.seed(0)
        self._seen: dict[str, Any] = {}
        self.graph_level: list[Any] = []

    def model(self) -> Any:
        return self._names["work"]()[0]

    def measure(self, model: onnx.ModelProto) -> Any:
        """The operation-level metrics so far."""
        return self._names["criterion"].get_coverage([model], self._seen, self.graph_level)[1]

    def step(self, metrics: bool) -> Step:
        if metrics:
            return lambda: self.measure(self.model())
        return lambda: self.model().SerializeToString()


def our_step(least: int, most: int, metrics: bool) -> Callable[[], bytes]:
    """What `diffbench generate` does for each model."""
    sizes = {"min_nodes": least, "max_nodes": most}
    strategy = Recipe(strategy="dice", ops="gendice", seed=next(SEEDS), **sizes).start()
    indices, corpus = itertools.count(), Corpus()

    def step() -> bytes:
        if metrics:
            case, outline = outlined(strategy, next(indices))
            corpus.add(outline)
        else:
            case = strategy.generate(next(indices))
        return to_model(case.graph).SerializeToString()

    return step


def rates(steps: list[Step], seconds: float) -> list[float]:
    """Calls per second of each step, given `seconds` each in short turns."""
    calls, spent = [0] * len(steps), [0.0] * len(steps)
    for turn in range(1, max(round(seconds / TURN_SECONDS), 1) + 1):
        for side, step in enumerate(steps):
            start = time.process_time() - spent[side]
            while spent[side] < turn * TURN_SECONDS:
                step()
                calls[side] += 1
                spent[side] = time.process_time() - start
    return [n / s for n, s in zip(calls, spent, strict=True)]


def speed(clone: Path, seconds: float) -> None:
    print("| Nodes | Work | Original, models/s | dice, models/s | Ratio |")
    for metrics, (least, most) in itertools.product((False, True), SIZES):
        steps = [Original(clone, least, most).step(metrics), our_step(least, most, metrics)]
        theirs, ours = rates(steps, seconds)
        work = "with metrics" if metrics else "serialized"
        print(f"| {least} to {most} | {work} | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.2f} |")


def validity(clone: Path, seconds: float) -> None:
    print("| Nodes | Models | Pass ONNX's full check |")
    for least, most in SIZES:
        step, end = our_step(least, most, metrics=False), time.process_time() + seconds
        models = valid = 0
        while time.process_time() < end:
            models += 1
            valid += passes_full_check(step())
        print(f"| {least} to {most} | {models:,} | {valid:,} |")


def scaling(clone: Path, seconds: float) -> None:
    print("| Nodes | Serialized, µs a node | With metrics, µs a node | Peak bytes a node |")
    sizes = (100, 1000, 10_000)
    steps: list[Step] = [our_step(n, n, metrics) for n in sizes for metrics in (False, True)]
    usual = gc.get_threshold()
    gc.set_threshold(COLLECTOR_THRESHOLD)  # as in a job of `diffbench generate`
    measured = iter(rates(steps, seconds))
    gc.set_threshold(*usual)
    for size in sizes:
        step = our_step(size, size, metrics=True)
        tracemalloc.start()
        step()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        plain, full = (1e6 / next(measured) / size for _ in range(2))
        print(f"| {size:,} | {plain:.1f} | {full:.1f} | {peak / size:,.0f} |")


def agreement(clone: Path, seconds: float) -> None:
    original, corpus, glue = Original(clone, 1, 30), Corpus(), re.compile(GENDICE_GLUE)
    end = time.process_time() + seconds
    while not corpus.models or time.process_time() < end:
        model = original.model()
        copy = onnx.ModelProto.FromString(model.SerializeToString())
        # Its reductions are those of its own day, whatever opset today's helper writes.
        copy.opset_import[0].version = model.opset_import[0].version = 13
        corpus.add(model_outline(copy, glue, constant_nodes=False))
        operation_level = original.measure(model)
    graph_level = [fmean(row[n] for row in original.graph_level) for n in range(len(GRAPH_LEVEL))]
    ours = corpus.metrics(GENDICE, 5)
    print(f"| Metric, on {corpus.models:,} of the original's models | criterion.py | diffbench |")
    for name, theirs in zip(METRICS, [*operation_level, *graph_level], strict=True):
        print(f"| {name} | {theirs:.4f} | {ours[name]:.4f} |")


def main() -> None:
    parts = {part.__name__: part for part in (speed, validity, scaling, agreement)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path, help="the folder with gen.py, criterion.py and bc.json")
    parser.add_argument("--seconds", type=float, default=5, help="for each figure")
    parser.add_argument("--only", action="append", choices=parts)
    arguments = parser.parse_args()
    clone = arguments.clone.resolve()
    for name in ("gen.py", "criterion.py", "bc.json"):
        if not (clone / name).is_file():
            parser.error(f"{clone} has no {name}")
    # criterion.py reads bc.json from the working directory.
    with contextlib.chdir(clone):
        for name in arguments.only or parts:
            parts[name](clone, arguments.seconds)
            print()


if __name__ == "__main__":
    main()
