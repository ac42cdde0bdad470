"""Generates models, and compares what every tool makes of them with the judge."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Annotated, Any, ClassVar

import msgspec

from diffbench.evals.findings.incident import Incident
from diffbench.evals.fuzz.quota import Quota
from diffbench.evals.fuzz.steering import turned_away
from diffbench.evals.fuzz.subject import GRACE_SECONDS, Subject
from diffbench.graphs.ir import Case
from diffbench.graphs.judge import Judge
from diffbench.graphs.recipe import DEFAULT_SECONDS, Recipe
from diffbench.graphs.strategies.persistence import persist
from diffbench.graphs.surgery import Uncuttable, extract
from diffbench.graphs.traits import Traits
from diffbench.sdk.errors import BadInput
from diffbench.sdk.eval import Eval, Options
from diffbench.sdk.session import RemoteTool, Session
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import eval_pb2, tool_pb2

# A model that one tool cannot run is tried again without the nodes at fault, this many times,
# or once for every so many nodes of a large one.
_CUTS = 6
_NODES_PER_CUT = 5
_PROGRESS_SECONDS = 0.25


class FuzzOptions(Options):
    # It ends at whichever comes first. With neither, after DEFAULT_SECONDS.
    seconds: Annotated[float, msgspec.Meta(gt=0)] | None = None
    count: Annotated[int, msgspec.Meta(gt=0)] | None = None
    reduce: bool = True
    recipe: Recipe = msgspec.field(default_factory=Recipe)


class Job:
    """Takes its quota of the campaign's models, one at a time."""

    differentiable = False

    def __init__(self, options: FuzzOptions, session: Session) -> None:
        self._options = options
        self._session = session
        self._quota = Quota(session, options.seconds, options.count)
        # A tool that needs screening is slow, and is not asked until the others have run a model.
        tools = sorted(session.tools, key=lambda tool: bool(tool.description.screening))
        self._subjects = [
            Subject(tool, function, session, options.reduce, options.recipe.focus, self._quota)
            for tool in tools
            for function in self._functions(tool)
        ]
        self._strategy = options.recipe.start(self._avoided, differentiable=self.differentiable)
        self._counters: Counter[str] = Counter()
        self._upcoming: Callable[[], Case | None]
        self._exhausted = False

    def run(self) -> None:
        for indices in self._quota.ranges(self._hear):
            self._upcoming = upcoming = cache(partial(next, self._cases(indices), None))
            tested = 0
            while (case := upcoming()) and not self._quota.is_over():
                upcoming.cache_clear()
                self._test(case)
                tested += 1
            self._quota.hand_in(indices[:tested], self._totals(), self._exhausted)
        self._session.progress(self._totals())

    def _functions(self, tool: RemoteTool) -> Sequence[str]:
        return [Judge.function]

    def _cases(self, indices: range) -> Iterator[Case]:
        session, quota, reported = self._session, self._quota, 0.0
        for index in indices:
            if (now := time.monotonic()) - reported > _PROGRESS_SECONDS:
                reported = now
                session.progress(self._totals())
            for notice in session.notices():
                self._hear(notice)
            # A baseline may search in vain, and with only a count to reach would never end.
            patience = self._options.seconds or DEFAULT_SECONDS
            if not (case := persist(self._strategy.generate, index, quota.is_over, patience)):
                self._exhausted = not quota.is_over()
                break
            yield case
            if quota.is_turn_over():
                break

    def _hear(self, notice: Mapping[str, Any]) -> None:
        for subject in self._subjects:
            if subject.label == notice["tool"]:
                subject.hear(notice)

    def _avoided(self, traits: Traits) -> bool:
        return turned_away([rule for s in self._subjects for rule in s.rules_against(traits)])

    def _test(self, case: Case) -> None:
        whole, wrong = Judge(case), set[Subject]()
        judge = self._part_that_all_run(self._subjects, whole, wrong)
        self._count_generated(whole)
        if not judge:
            return
        if judge.decided:
            self._counters["operators_compared"] += len(judge.case.graph.nodes)
            self._counters.update(f"compared {node.op}" for node in judge.case.graph.nodes)
            self._counters["models_compared" if judge is whole else "models_cut"] += 1
        for subject in self._subjects:
            self._second_opinions(subject, None if subject in wrong else judge)

    def _count_generated(self, whole: Judge) -> None:
        self._counters.update(models=1, operators=len(whole.case.graph.nodes))
        if not whole.invalid:
            decided = round(whole.decided * whole.elements)
            self._counters.update(elements=whole.elements, elements_decided=decided)

    def _second_opinions(self, subject: Subject, passed: Judge | None) -> None:
        for incident in subject.second_opinions(passed):
            self._investigate(subject, incident)

    def _part_that_all_run(
        self, subjects: Sequence[Subject], judge: Judge, wrong: set[Subject]
    ) -> Judge | None:
        """Adds to `wrong` the tools that get it wrong."""
        for _ in range(max(_CUTS, len(judge.case.graph.nodes) // _NODES_PER_CUT)):
            if self._quota.is_over(GRACE_SECONDS):
                break
            if not (at_fault := self._ask_everyone(subjects, judge, wrong)):
                return None if judge.invalid else judge
            # The last of the nodes at fault.
            results = set(at_fault.case.graph.nodes[-1].outputs) - {""}
            nodes = enumerate(judge.case.graph.nodes)
            doomed = [position for position, node in nodes if not results.isdisjoint(node.outputs)]
            if not (rest := without(judge, doomed)):
                break
            judge = rest
        return None

    def _ask_everyone(
        self, subjects: Sequence[Subject], judge: Judge, wrong: set[Subject]
    ) -> Judge | None:
        """Returns the nodes that kept a tool from running the model, if one could not."""
        for subject in subjects:
            incident = subject.first_look(subject.quick, judge, partial(self._get_ahead, judge))
            if judge.invalid:
                break
            seen = incident.seen
            if seen.outputs is None:
                return self._investigate(subject, incident)
            subject.ran(judge, is_right=seen.verdict == Verdict.OK)
            if seen.verdict.accuses and subject not in wrong:
                wrong.add(subject)
                self._investigate(subject, incident)
        return None

    def _get_ahead(self, judge: Judge) -> object:
        """Done during a round, whose hops between processes would leave the cores idle."""
        return judge.decided, self._upcoming()

    def _investigate(self, subject: Subject, incident: Incident) -> Judge:
        at_fault = subject.investigate(incident)
        if len(nodes := at_fault.case.graph.nodes) > 1:
            self._strategy.avoid_pattern(frozenset(node.op for node in nodes))
        return at_fault

    def _totals(self) -> dict[str, float]:
        totals = Counter(self._counters)
        for subject in self._subjects:
            totals.update(subject.counters)
            if subject.quick.overlay:
                totals["screened_tool_nanoseconds"] += subject.nanoseconds
                totals["stock_nanoseconds"] += subject.stock_nanoseconds
        return dict(totals)


class Fuzz(Eval[FuzzOptions]):
    name = "fuzz"
    id = "9c416ce3-f59d-4691-8426-9bef0d0b116d"
    mode = eval_pb2.MODE_CAMPAIGN
    requires = (tool_pb2.CAPABILITY_ONNX,)
    options_type = FuzzOptions
    job_type: ClassVar[type[Job]] = Job

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        try:
            self.options.recipe.start(differentiable=self.job_type.differentiable)
        except ValueError as error:
            raise BadInput(str(error)) from None

    def run(self, session: Session) -> None:
        self.job_type(self.options, session).run()


def without(judge: Judge, doomed: Collection[int]) -> Judge | None:
    """The model without the nodes at these positions, whose results become leaves."""
    nodes = judge.case.graph.nodes
    keep = [position for position in range(len(nodes)) if position not in doomed]
    if not 0 < len(keep) < len(nodes):
        return None
    try:
        return judge.like(Judge(extract(judge.case, keep, judge.values)))
    except Uncuttable:
        return None
