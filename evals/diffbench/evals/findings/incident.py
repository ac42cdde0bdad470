"""One model that one tool fails on, and the experiments that narrow the cause down."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from diffbench.evals.backend import Backend, Observation
from diffbench.evals.findings.symptom import Symptom, symptom
from diffbench.graphs.judge import Judge
from diffbench.graphs.reduction import Reduction, reduce, reduce_nodes
from diffbench.graphs.surgery import Uncuttable, extract
from diffbench.sdk.verdicts import Verdict

# A trial gets this long, or several times what the failure took. One that hangs would otherwise
# cost the run's whole limit, which is kept for confirming.
_TRIAL_SECONDS = 3.0
_TRIAL_SLOWDOWN = 5
# A failure that needs more nodes than this is a fused pattern's, or could not be narrowed down.
_MOST_PREFIXES = 12


@dataclass(frozen=True)
class Incident:
    backend: Backend
    judge: Judge
    seen: Observation
    # After this long, a part of a model that hangs is taken to hang too.
    hang_seconds: float = _TRIAL_SECONDS
    # What a sound model takes on these settings, if that is known.
    usual_seconds: float = 0

    def __post_init__(self) -> None:
        # A derivative was asked for, and the model's own outputs turned out to be at fault.
        if self.seen.function != self.judge.function:
            object.__setattr__(self, "judge", self.judge.forward)

    @cached_property
    def symptom(self) -> Symptom:
        return symptom(self.seen, self.judge.case.graph)

    def stage(self, passes: Sequence[str]) -> str:
        """Of its finding. A derivative's is the function, which is then what a replay asks for."""
        if self.judge.forward is not self.judge:
            return self.judge.function
        return "compile" if passes else self.seen.stage

    def located(
        self,
        stop: Callable[[], bool],
        on_pass: Callable[[Judge], None] = lambda judge: None,
        suspects: Sequence[str] = (),
    ) -> "Incident":
        """The fewest nodes found that fail, as they are in the model."""
        part = self._search(reduce_nodes, stop, on_pass, suspects)
        root = part if stop() or len(part.judge.case.graph.nodes) > _MOST_PREFIXES else part._root()
        return part if root is part else root._search(reduce_nodes, stop, on_pass)

    def minimal(
        self, stop: Callable[[], bool], on_pass: Callable[[Judge], None] = lambda judge: None
    ) -> "Incident":
        """The simplest model found that has the same symptom."""
        return self._search(reduce, stop, on_pass)

    def confirmed(self) -> "Incident | None":
        """The same model failing in a fresh worker, on settings that users really run."""
        stock = replace(self.backend, overlay={}, isolated=True)
        alternatives = [stock.on(other.settings) for other in stock.tool.description.alternatives]
        for backend in (stock, *alternatives):
            seen = backend.observe(self.judge)
            # A fresh worker's first compilation is its slowest, and proves no other fault.
            is_slow = seen.verdict == Verdict.TIMEOUT and self.seen.verdict != Verdict.TIMEOUT
            if seen.verdict.accuses and not is_slow:
                return Incident(backend, self.judge, seen)
        return None

    def curing_passes(self) -> list[str]:
        """A set of passes that cures it when switched off, and from which none can be spared."""
        backend = replace(self.backend, isolated=False)
        suspects = [p for p in backend.tool.description.passes if p not in backend.disabled]

        def cure(passes: list[str]) -> bool:
            return not backend.without(passes).observe(self.judge).verdict.accuses

        hopeless = self.seen.stage == "import" or self.seen.verdict == Verdict.TIMEOUT
        if hopeless or not suspects or not cure(suspects):
            return []
        needed: list[str] = []
        while suspects and not cure(needed):
            # The shortest run of suspects that cures it ends with one that is needed.
            ends = range(1, len(suspects))
            last = bisect_left(ends, True, key=lambda end: cure(needed + suspects[:end]))
            needed.insert(0, suspects[last])
            del suspects[last:]
        return needed

    def _search(
        self,
        search: Callable[..., Reduction],
        stop: Callable[[], bool],
        on_pass: Callable[[Judge], None],
        suspects: Sequence[str] = (),
    ) -> "Incident":
        """`on_pass` hears of each model on the way that works."""
        best = self
        backend = self._trial_backend()

        # A bug of the optimizer must stay one, and not slip into a model that never works.
        plainest = backend.on(backend.tool.description.plainest)
        controlled = search is reduce and plainest.settings != backend.settings
        controlled = controlled and plainest.observe(self.judge).verdict == Verdict.OK

        def fails(forward: Judge) -> bool:
            nonlocal best
            judge = self.judge.like(forward)
            trial = replace(self, judge=judge, seen=backend.observe(judge))
            # TVM lists every operator that it lacks in one message, so any refusal will do.
            refused = trial.seen.verdict == self.seen.verdict == Verdict.UNSUPPORTED
            if refused or (trial.judge is judge and trial.symptom == self.symptom):
                if not controlled or plainest.observe(judge).verdict == Verdict.OK:
                    best = trial
            elif trial.seen.verdict == Verdict.OK:
                on_pass(judge)
            return best is trial

        search(self.judge.case, fails, suspects=suspects or [self.seen.suspect], stop=stop)
        return best

    def _trial_backend(self) -> Backend:
        limit = max(_TRIAL_SECONDS, _TRIAL_SLOWDOWN * self.seen.seconds)
        if self.seen.verdict == Verdict.TIMEOUT:
            limit = max(
                min(_TRIAL_SECONDS, self.hang_seconds), _TRIAL_SLOWDOWN * self.usual_seconds
            )
        return replace(self.backend, isolated=False, timeout_seconds=limit)

    def _root(self) -> "Incident":
        """An earlier failure, if there is one: a wrong shape or dtype trips up later nodes."""
        case = self.judge.case
        for length in range(1, len(case.graph.nodes)):
            try:
                judge = self.judge.like(Judge(extract(case, range(length), self.judge.values)))
            except Uncuttable:
                continue
            seen = self._trial_backend().observe(judge)
            if seen.verdict not in (Verdict.OK, Verdict.UNDECIDED):
                return replace(self, judge=judge, seen=seen)
        return self
