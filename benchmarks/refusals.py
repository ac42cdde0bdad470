"""Learns what a backend refuses, and writes the table with which campaigns start.

Runs small unsteered models, labels each node as refused or run, and induces rules that tell the
two apart. Run it for each new release, and after adding operators.
"""

import argparse
import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from diffbench.evals.fuzz.refusals import FOLDER, table_text
from diffbench.graphs.judge import GradientJudge, Judge
from diffbench.graphs.recipe import Recipe
from diffbench.graphs.serde import to_model
from diffbench.graphs.surgery import extract
from diffbench.graphs.traits import Traits, case_traits, notable
from diffbench.sdk import plugins
from diffbench.sdk.tool import Call, Module, OnnxSource, Tool, ToolFailure
from diffbench.sdk.verdicts import Verdict

# A rule is kept if this share of the nodes that it matches were refused.
PRECISION = 0.9
# A derivative's rule may cover one rank in five, and that one is what people use.
GRADIENT_PRECISION = 1
# Compilers treat a shape unlike other tensors, so what follows one gets models of its own.
RECIPES = [Recipe(max_nodes=3)] * 3 + [Recipe(min_nodes=2, max_nodes=3, focus=("Shape",))]


@contextmanager
def open_quickest(name: str) -> Iterator[tuple[Tool, dict[str, str]]]:
    """A backend, with the settings on which it does the least."""
    with closing(plugins.find("tool", name).load().open({})) as tool:
        described = tool.describe({})
        defaults = {setting.name: setting.default_value for setting in described.settings}
        yield tool, {**defaults, **described.plainest, **described.screening}


def verdict(tool: Tool, settings: dict[str, str], judge: Judge) -> Verdict:
    if judge.is_vacuous:
        return Verdict.OK
    source = OnnxSource(to_model(judge.case.graph).SerializeToString(), Path())
    call = Call(timeout_seconds=10)
    try:
        with closing(tool.define(Module("", source, settings, False, 0), call)) as program:
            program.evaluate(judge.function, judge.arguments, call)
    except ToolFailure as error:
        return Verdict.from_wire(error.failure.verdict)
    return Verdict.OK


def labels(
    tool: Tool, settings: dict[str, str], judge: Judge
) -> Iterator[tuple[str, Traits, bool]]:
    """A node is refused if the nodes before it run, and with it they are refused."""
    case, values, nodes = judge.case, judge.values, judge.case.graph.nodes
    traits = case_traits(case, values)
    length, last = len(nodes), Verdict.OK
    while length:
        found = verdict(tool, settings, judge.like(Judge(extract(case, range(length), values))))
        if found == Verdict.OK:
            break
        length, last = length - 1, found
    yield from ((nodes[index].op, traits[index], False) for index in range(length))
    if last == Verdict.UNSUPPORTED:
        yield nodes[length].op, traits[length], True


def grow(
    op: str, refused: list[Traits], ran: list[Traits], seed: Traits, precision: float
) -> Traits | None:
    """Adds the seed's traits by FOIL's information gain, until the rule is precise."""
    rule = frozenset([op])
    while (share := len(refused) / (len(refused) + len(ran))) < precision:
        hits = Counter(trait for traits in refused for trait in traits & seed)
        misses = Counter(trait for traits in ran for trait in traits & seed)
        gain, _, best = max(
            (hit * math.log(hit / (hit + misses[t]) / share), bool(notable([t])), t)
            for t, hit in hits.items()
        )
        if gain <= 0:
            return None
        rule |= {best}
        refused, ran = ([traits for traits in side if best in traits] for side in (refused, ran))
    # One example can be told from the rest by any accident, so it needs a plain reason.
    return rule if len(refused) > len(rule - notable(rule)) else None


def induce(op: str, refused: list[Traits], ran: list[Traits], precision: float) -> Iterator[Traits]:
    seeds = list(refused)
    while seeds:
        if rule := grow(op, refused, ran, seeds.pop(), precision):
            refused, seeds = ([t for t in side if not rule <= t] for side in (refused, seeds))
            yield rule


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--gradients", action="store_true")
    arguments = parser.parse_args()
    samples = defaultdict(lambda: {True: [], False: []})
    kind, strategies = Judge, itertools.cycle([recipe.start() for recipe in RECIPES])
    if arguments.gradients:
        # Only alone is a node sure to be differentiated.
        kind = GradientJudge
        strategies = itertools.repeat(Recipe(max_nodes=1).start(differentiable=True))
    with open_quickest(arguments.tool) as (tool, settings):
        described = tool.describe({})
        deadline = time.monotonic() + arguments.seconds
        for index in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
            judge = kind.like(Judge(next(strategies).generate(index)))
            for op, traits, is_refused in () if judge.is_vacuous else labels(tool, settings, judge):
                samples[op][is_refused].append(traits)
    precision = GRADIENT_PRECISION if arguments.gradients else PRECISION
    rules = [
        (op, rule) for op, s in samples.items() for rule in induce(op, s[True], s[False], precision)
    ]
    path = FOLDER / kind.function / f"{described.name}.txt"
    path.write_text(table_text(described, rules), encoding="utf-8")
    for is_refused, name in ((True, "refused"), (False, "ran")):
        nodes = [traits for sample in samples.values() for traits in sample[is_refused]]
        matched = sum(any(rule <= traits for _, rule in rules) for traits in nodes)
        print(f"{len(rules)} rules match {matched} of the {len(nodes)} nodes that {name}")


if __name__ == "__main__":
    main()
