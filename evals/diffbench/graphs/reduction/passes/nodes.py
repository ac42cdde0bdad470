"""Removes nodes by cutting the graph. Each trial's outcome decides which cut comes next."""

from collections.abc import Collection, Sequence

from diffbench.graphs.ir import reads
from diffbench.graphs.reduction.problem import Problem
from diffbench.graphs.reduction.specimen import Specimen
from diffbench.graphs.surgery import Uncuttable, cone, extract, producers

# Beyond this many guesses, bisection is quicker.
_MOST_SUSPECTS = 4
# Up to this size a trial's cost is mostly fixed, so it is their number that counts.
_FEW_NODES = 32


def follow_suspects(problem: Problem, suspects: Sequence[str]) -> None:
    """Try each suspect's node alone, then the first with its ancestors."""
    graph = problem.best.graph
    where = producers(graph)
    named = [name for name in dict.fromkeys(suspects) if name in where][:_MOST_SUSPECTS]
    if not any(_keep(problem, [where[name]], [name]) for name in named):
        any(_keep(problem, cone(graph, [where[name]]), [name]) for name in named[:1])


def halve(problem: Problem) -> None:
    """Keep a half of a large model: the first, the last, or the one that joins them.

    These trials add up to about twice the model, where each step of bisection costs most of it.
    """
    while (count := len(problem.best.graph.nodes)) > _FEW_NODES:
        half = (count + 1) // 2
        starts = (0, count - half, count // 4)
        if not any(_keep(problem, range(start, start + half)) for start in starts):
            return


def bisect(problem: Problem) -> None:
    """Find the shortest failing prefix, then how far back from its last node the failure reaches.

    Neither step separates a node from its neighbours, so a fusion survives both.
    """
    passing = 0
    while (count := len(problem.best.graph.nodes)) > passing + 1:
        middle = (passing + count) // 2
        if not _keep(problem, range(middle)):
            passing = middle
    graph = problem.best.graph
    where = producers(graph)
    near = set(range(len(graph.nodes))[-1:])
    depth = 1
    while not _keep(problem, near):
        before = len(near)
        for _ in range(depth):
            near |= {where[name] for i in near for name in reads(graph.nodes[i]) if name in where}
        if len(near) == before:
            return
        depth *= 2


def drop_runs(problem: Problem) -> None:
    """Drop runs of consecutive nodes, from a quarter of the graph down to single ones."""
    size = len(problem.best.graph.nodes) // 2
    while size:
        size = max(size // 2, 1)
        end = len(problem.best.graph.nodes)
        while end > 0:
            start = max(end - size, 0)
            _keep(problem, [*range(start), *range(end, len(problem.best.graph.nodes))])
            end = start
        if size == 1:
            return


def _keep(problem: Problem, positions: Collection[int], expose: Collection[str] = ()) -> bool:
    best = problem.best
    # A tensor that the judge could not compute has to come from its node.
    kept = cone(best.graph, positions, known=best.values)
    if not 0 < len(kept) < len(best.graph.nodes):
        return False
    try:
        part = extract(best.case, kept, best.values, expose=expose)
    except Uncuttable:
        return False
    names = (*part.leaves, *producers(part.graph))
    return problem.attempt(Specimen(part, {n: best.values[n] for n in names if n in best.values}))
