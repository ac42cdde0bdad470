"""Generates models, and compares what every tool makes of them with the judge."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Annotated, Any

import msgspec

from diffbench.evals.findings.incident import Incident
from diffbench.evals.fuzz.quota import Quota
from diffbench.evals.fuzz.subject import GRACE_SECONDS, Subject
from diffbench.graphs.ir import Case
from diffbench.graphs.judge import Judge
from diffbench.graphs.recipe import DEFAULT_SECONDS, Recipe
from diffbench.graphs.strategies.persistence import persist
from diffbench.graphs.surgery import Uncuttable, extract
from diffbench.graphs.traits import Traits
from diffbench.sdk.errors import BadInput
from diffbench.sdk.eval import Eval, Options
from diffbench.sdk.session import Session
from diffbench.sdk.verdicts import Verdict
from diffbench.v1 import eval_pb2, tool_pb2

# A model that one tool cannot run is tried again without the nodes at fault, this many times.
_CUTS = 6
_PROGRESS_SECONDS = 0.25


class FuzzOptions(Options):
    # It ends at whichever comes first. With neither, after DEFAULT_SECONDS.
    seconds: Annotated[float, msgspec.Meta(gt=0)] | None = None
    count: Annotated[int, msgspec.Meta(gt=0)] | None = None
    reduce: bool = True
    recipe: Recipe = msgspec.field(default_factory=Recipe)


class Fuzz(Eval[FuzzOptions]):
    name = "fuzz"
    id = "9c416ce3-f59d-4691-8426-9bef0d0b116d"
    mode = eval_pb2.MODE_CAMPAIGN
    requires = (tool_pb2.CAPABILITY_ONNX,)
    options_type = FuzzOptions

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        try:
            self.options.recipe.start()
        except ValueError as error:
            raise BadInput(str(error)) from None

    def run(self, session: Session) -> None:
        _Job(self.options, session).run()


class _Job:
    """Takes its quota of the campaign's models, one at a time."""

    def __init__(self, options: FuzzOptions, session: Session) -> None:
        self._options = options
        self._session = session
        self._quota = Quota(session, options.seconds, options.count)
        # A tool that needs screening is slow, and is not asked until the others have run a model.
        tools = sorted(session.tools, key=lambda tool: bool(tool.description.screening))
        self._subjects = {
            tool.label: Subject(tool, session, options.reduce, options.recipe.focus, self._quota)
            for tool in tools
        }
        self._strategy = options.recipe.start(self._avoided)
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
        self._subjects[notice["tool"]].hear(notice)

    def _avoided(self, traits: Traits) -> bool:
        rules = [rule for s in self._subjects.values() for rule in s.rules_against(traits)]
        for rule in rules:
            rule.turned_away += 1
        if any(rule.turned_away <= rule.wait for rule in rules):
            return True
        for rule in rules:
            rule.let_through()
        return False

    def _test(self, case: Case) -> None:
        whole, wrong = Judge(case), set[str]()
        judge = self._part_that_all_run(whole, wrong)
        self._counters.update(models=1, operators=len(case.graph.nodes))
        if not whole.invalid:
            decided = round(whole.decided * whole.elements)
            self._counters.update(elements=whole.elements, elements_decided=decided)
        if not judge:
            return
        if judge.decided:
            self._counters["operators_compared"] += len(judge.case.graph.nodes)
            self._counters.update(f"compared {node.op}" for node in judge.case.graph.nodes)
            self._counters["models_compared" if judge is whole else "models_cut"] += 1
        for label, subject in self._subjects.items():
            for incident in subject.second_opinions(None if label in wrong else judge):
                self._investigate(subject, incident)

    def _part_that_all_run(self, judge: Judge, wrong: set[str]) -> Judge | None:
        """Adds to `wrong` the tools that get it wrong."""
        for _ in range(_CUTS):
            if self._quota.is_over(GRACE_SECONDS):
                break
            if not (at_fault := self._ask_everyone(judge, wrong)):
                return None if judge.invalid else judge
            if not (rest := _without(judge, at_fault)):
                break
            judge = rest
        return None

    def _ask_everyone(self, judge: Judge, wrong: set[str]) -> Judge | None:
        """Returns the nodes that kept a tool from running the model, if one could not."""
        for label, subject in self._subjects.items():
            incident = subject.first_look(subject.quick, judge, partial(self._get_ahead, judge))
            if judge.invalid:
                break
            seen = incident.seen
            if seen.outputs is None:
                return self._investigate(subject, incident)
            subject.ran(judge, is_right=seen.verdict == Verdict.OK)
            if seen.verdict.accuses and label not in wrong:
                wrong.add(label)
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
        for subject in self._subjects.values():
            totals.update(subject.counters)
            if subject.quick.overlay:
                totals["screened_tool_nanoseconds"] += subject.nanoseconds
                totals["stock_nanoseconds"] += subject.stock_nanoseconds
        return dict(totals)


def _without(judge: Judge, at_fault: Judge) -> Judge | None:
    """The model without the last of the nodes at fault, whose results become leaves."""
    doomed = set(at_fault.case.graph.nodes[-1].outputs) - {""}
    nodes = judge.case.graph.nodes
    keep = [index for index, node in enumerate(nodes) if doomed.isdisjoint(node.outputs)]
    if not 0 < len(keep) < len(nodes):
        return None
    try:
        return Judge(extract(judge.case, keep, judge.values))
    except Uncuttable:
        return None
