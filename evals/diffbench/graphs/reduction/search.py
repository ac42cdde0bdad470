"""The order in which passes run, and how their edits are batched into few trials."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from diffbench.graphs.ir import Case
from diffbench.graphs.judge import Judge
from diffbench.graphs.reduction.passes import (
    attributes,
    dtypes,
    integers,
    leaves,
    nodes,
    operands,
    opset,
    redraw,
    shapes,
    values,
    wiring,
)
from diffbench.graphs.reduction.problem import Ended, Ending, Problem
from diffbench.graphs.reduction.repairs import numbers_of
from diffbench.graphs.reduction.specimen import Pass, Specimen

_BUDGET = 400
_LONGEST_BATCH = 32


class Reduction(NamedTuple):
    case: Case
    trials: int  # calls of `fails`
    ended: Ending  # "minimal": no pass has anything left to try


class Stage(NamedTuple):
    """Passes whose edits are tried together."""

    passes: Sequence[Pass]
    # An edit that lost the failure is tried again only once this has changed.
    context: Callable[[Specimen], Hashable]
    batch: int = _LONGEST_BATCH  # 1 for edits that rarely keep the failure


def _operators(specimen: Specimen) -> Hashable:
    return tuple(node.op for node in specimen.graph.nodes)


def _structure(specimen: Specimen) -> Hashable:
    """Everything but the values of data."""
    shapes = tuple(x.shape for x in specimen.data.values())
    return specimen.traits, shapes, tuple(numbers_of(specimen))


def _normalise(case: Case) -> Specimen:
    problem = Problem(case, lambda judge: True, _BUDGET, lambda: False)
    _search(problem, (), [_OPERANDS, _ATTRIBUTES, _WORDS, _SIZES])
    return problem.best


_BYPASSES = Stage([wiring.bypass_nodes], _operators, batch=1)
_WIRING = Stage([wiring.drop_outputs, wiring.use_stand_ins], _operators, batch=1)
_OPERANDS = Stage(
    [
        operands.drop_results,
        operands.drop_operands,
        wiring.separate_operands,
        leaves.fix_lengths,
        leaves.swap_roles,
        values.remove_specials,
        shapes.fill_empty_axes,
        shapes.remove_broadcasting,
        shapes.raise_scalars,
    ],
    _structure,
)
_TYPES = Stage([opset.raise_opset, dtypes.change_dtypes], _operators)
_ATTRIBUTES = Stage([attributes.drop_attributes, integers.remove_signs], _structure)
_WORDS = Stage([attributes.change_words], _operators)
_SIZES = Stage(
    [
        integers.drop_entries,
        integers.lower_numbers,
        shapes.shorten_axes,
        shapes.drop_axes,
        attributes.round_reals,
        values.make_readable,
    ],
    _operators,
)
_REDRAW = Stage([partial(redraw.redraw, _normalise)], _operators)
_STAGES = (_BYPASSES, _WIRING, _OPERANDS, _TYPES, _ATTRIBUTES, _WORDS, _SIZES, _REDRAW)


def reduce(
    case: Case,
    fails: Callable[[Judge], bool],
    *,
    suspects: Sequence[str] = (),
    budget: int = _BUDGET,
    stop: Callable[[], bool] = lambda: False,
) -> Reduction:
    """The simplest model found that still fails. `case` is taken to fail, and is not run again.

    `fails` runs `judge.case` on a tool, at most `budget` times, and is only given valid models.
    `suspects` names tensors whose nodes are tried first. `stop` is polled between steps.
    """
    return _search(Problem(case, fails, budget, stop), suspects, _STAGES)


def reduce_nodes(
    case: Case,
    fails: Callable[[Judge], bool],
    *,
    suspects: Sequence[str] = (),
    budget: int = _BUDGET,
    stop: Callable[[], bool] = lambda: False,
) -> Reduction:
    """The first part of `reduce`, which removes nodes and changes none."""
    return _search(Problem(case, fails, budget, stop), suspects, [_BYPASSES])


def _search(problem: Problem, suspects: Sequence[str], stages: Sequence[Stage]) -> Reduction:
    runs = [_StageRun(problem, stage) for stage in stages]
    try:
        nodes.follow_suspects(problem, suspects)
        nodes.halve(problem)
        nodes.bisect(problem)
        before = None
        while before is not problem.best:
            before = problem.best
            nodes.drop_runs(problem)
            for run in runs:
                run.exhaust()
    except Ended as end:
        return Reduction(problem.best.case, problem.trials, end.reason)
    return Reduction(problem.best.case, problem.trials, "minimal")


class _StageRun:
    """Applies a stage's edits in a row without the tool, and tries the end of that chain.

    If the failure is lost, bisection finds the edit that lost it.
    """

    def __init__(self, problem: Problem, stage: Stage) -> None:
        self._problem, self._stage = problem, stage
        self._refused: dict[Hashable, Hashable] = {}
        self._exhausted: Specimen | None = None

    def exhaust(self) -> None:
        problem, stage = self._problem, self._stage
        if self._exhausted is problem.best:
            return
        context = stage.context(problem.best)
        self._refused = {label: c for label, c in self._refused.items() if c == context}
        batch = stage.batch
        while chain := list(islice(self._chain(), batch)):
            if problem.attempt(chain[-1][1]):
                batch = min(2 * batch, stage.batch)
                continue
            kept, lost = 0, len(chain)
            while lost - kept > 1:
                middle = (kept + lost) // 2
                if problem.attempt(chain[middle - 1][1]):
                    kept = middle
                else:
                    lost = middle
            self._refused[chain[kept][0]] = stage.context(problem.best)
            # The next needed edit is probably about as far off as this one was.
            batch = max(kept, 1)
        self._exhausted = problem.best

    def _chain(self) -> Iterator[tuple[Hashable, Specimen]]:
        specimen = self._problem.best
        skipped = set(self._refused)
        for propose in self._stage.passes:
            while step := self._first_step(propose, specimen, skipped):
                yield step
                specimen = step[1]

    def _first_step(
        self, propose: Pass, parent: Specimen, skipped: set[Hashable]
    ) -> tuple[Hashable, Specimen] | None:
        for edit in propose(parent):
            label = (propose, edit.label)
            if label not in skipped:
                for draft in edit.drafts:
                    if specimen := self._problem.complete(draft, parent):
                        return label, specimen
                skipped.add(label)
        return None
