"""One function of one tool in a campaign: its share of time, and what its failures lead to."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

import msgspec

from diffbench.evals.backend import Backend
from diffbench.evals.findings.casebook import Casebook
from diffbench.evals.findings.incident import Incident
from diffbench.evals.findings.signature import identity_of
from diffbench.evals.fuzz.quota import Quota, is_past
from diffbench.evals.fuzz.refusals import known_refusals
from diffbench.evals.fuzz.steering import Rule, Steering
from diffbench.graphs.judge import Judge
from diffbench.graphs.surgery import cone, producers
from diffbench.graphs.traits import Traits, judged_traits
from diffbench.sdk.session import RemoteTool, Session
from diffbench.sdk.verdicts import Verdict

# Screening skips LLVM's optimizer and TVM's checks, so bugs there show only on stock settings.
_STOCK_SHARE = 0.205
# Confirmations count toward that, but they find nothing, so new models keep a share of their own.
_NEW_STOCK_SHARE = 0.12
_ALTERNATIVE_SHARE = 0.04
# It spares a short campaign the first torch.compile.
_HEAD_START_SECONDS = 15
_BACKLOG = 64
# A generated model's tensors take kilobytes, and every job may hit the same leak at once.
_MEMORY_LIMIT_BYTES = 2 << 30
# TVM takes half a minute over some models, and the wait would cost a thousand others. So a new
# model gets this many times what recent ones took, and only a confirmation gets the run's limit.
_SLOWDOWN = 20
_LEAST_SECONDS = 3.0
_RECENT = 64
# How long past its end a campaign may go on reducing the failure in hand.
GRACE_SECONDS = 10.0
# Each trial that hangs takes seconds.
_HANG_GRACE_SECONDS = 60.0


class Subject:
    def __init__(
        self,
        tool: RemoteTool,
        function: str,
        session: Session,
        reduce: bool,
        focus: Collection[str],
        quota: Quota,
    ) -> None:
        self.label = tool.label
        self.function = function
        self._bugs, self._refusals = Steering(), Steering()
        for rule in known_refusals(tool.description, function, doubted=focus):
            self._refusals.adopt(rule)
        self.counters: Counter[str] = Counter()
        self._stock = Backend(tool, memory_limit_bytes=_MEMORY_LIMIT_BYTES)
        # Every model goes here first.
        self.quick = self._stock.on(tool.description.screening)
        self._session = session
        self._casebook = Casebook(session, tool.label)
        self._reduce = reduce
        self._quota = quota
        self._reduce_until = quota.deadline
        others = [overlay.settings for overlay in tool.description.alternatives]
        self._slower = [(self.quick.on(o), _ALTERNATIVE_SHARE / len(others)) for o in others]
        if self.quick.overlay:
            self._slower.append((self._stock, _NEW_STOCK_SHARE))
        self._shares_start = time.monotonic() + _HEAD_START_SECONDS
        self._backlog: deque[Judge] = deque(maxlen=_BACKLOG)
        self._spent_on_new_models: Counter[int] = Counter()
        self._recent_seconds: dict[frozenset[tuple[str, str]], deque[float]] = {}

    @property
    def nanoseconds(self) -> int:
        return self._stock.meter.total()

    @property
    def stock_nanoseconds(self) -> int:
        return self._stock.meter[frozenset()]

    def first_look(
        self, backend: Backend, judge: Judge, meanwhile: Callable[[], object] | None = None
    ) -> Incident:
        key = frozenset(backend.overlay.items())
        recent = self._recent_seconds.setdefault(key, deque(maxlen=_RECENT))
        usual = fmean(recent or [0])
        limit = max(_LEAST_SECONDS, _SLOWDOWN * usual) if recent else math.inf
        seen = replace(backend, timeout_seconds=limit, meanwhile=meanwhile).observe(judge)
        if not judge.is_vacuous:
            recent.append(seen.seconds)
        return Incident(backend, judge, seen, hang_seconds=limit / 3, usual_seconds=usual)

    def rules_against(self, traits: Traits) -> list[Rule]:
        return self._refusals.matches(traits) + self._bugs.matches(traits)

    def ran(self, judge: Judge, is_right: bool = True) -> None:
        if judge.function != self.function or judge.is_vacuous:
            return
        nodes = judge.case.graph.nodes
        for node, traits in zip(nodes, judged_traits(judge.forward), strict=True):
            self._refusals.passed(node.op, traits)
            if is_right:
                self._bugs.passed(node.op, traits)

    def second_opinions(self, judge: Judge | None) -> Iterator[Incident]:
        """Runs models that passed the quick settings on each slower one, up to its share."""
        if judge and self._slower:
            self._backlog.append(judge)
        for index, (backend, _) in enumerate(self._slower):
            while self._backlog and self._is_owed(index):
                if self._session.stopping.is_set():
                    return
                judge, before = self._backlog.pop(), self.nanoseconds
                incident = self.first_look(backend, judge)
                self._spent_on_new_models[index] += self.nanoseconds - before
                if incident.seen.verdict.accuses:
                    yield incident

    def investigate(self, incident: Incident) -> Judge:
        """Files the bug, if it is one, and steers round it. Returns the nodes that are at fault."""
        grace = _HANG_GRACE_SECONDS if incident.seen.verdict == Verdict.TIMEOUT else GRACE_SECONDS
        self._reduce_until = max(self._quota.deadline, time.monotonic()) + grace
        located = incident.located(self._overdue, self.ran, self._suspects(incident))
        # The rule is about the last node, whose traits also name the nodes that feed it.
        op, traits = _last_node(located.judge)
        is_refusal = not located.seen.verdict.accuses
        self.counters["refusals"] += is_refusal
        cause = identity_of(located, is_minimal=False)
        steering = self._refusals if is_refusal else self._bugs
        if any(not rule.cause for rule in steering.matches(traits)):
            return located.judge
        # An error message tells the cause. A wrong output must be reduced before it does.
        if located.symptom.verdict in (Verdict.ERROR, Verdict.UNSUPPORTED) or not self._reduce:
            is_old = is_refusal or self._casebook.count_if_known(cause)
            rule = steering.generalize(op, traits, cause) or steering.widen(op, traits, cause)
            if self._share(rule, is_refusal) and is_old:
                return located.judge
        else:
            is_old = False

        minimal = located
        if self._reduce:
            minimal = located.minimal(self._overdue, self.ran)
        is_minimal = self._reduce and not self._overdue()
        cause = identity_of(minimal, is_minimal)
        reduced = _last_node(minimal.judge)[1] if is_minimal else frozenset()
        rule = steering.widen(op, traits, cause) or steering.learn(op, traits, reduced, cause)
        self._share(rule, is_refusal)
        if not (is_old or is_refusal) and not self._casebook.count_if_known(cause):
            self._file(incident, minimal, is_minimal)
        return located.judge

    def hear(self, notice: Mapping[str, Any]) -> None:
        if "written" in notice:
            self._casebook.hear(notice["written"])
        elif notice["function"] == self.function:
            steering = self._refusals if notice["is_refusal"] else self._bugs
            steering.adopt(msgspec.convert(notice["rule"], Rule))

    def _overdue(self) -> bool:
        return is_past(self._reduce_until, self._session)

    def _suspects(self, incident: Incident) -> list[str]:
        """A node alone is a far cheaper trial than half of the model, so guesses come first."""
        graph, seen = incident.judge.case.graph, incident.seen
        if seen.suspect and seen.outputs is None:
            return [seen.suspect]
        steering = self._bugs if seen.verdict.accuses else self._refusals
        source = producers(graph).get(seen.suspect)
        positions = range(len(graph.nodes)) if source is None else sorted(cone(graph, [source]))
        traits = judged_traits(incident.judge)
        ranked = sorted(
            positions, key=lambda i: -steering.strangeness(graph.nodes[i].op, traits[i])
        )
        return [next(filter(None, graph.nodes[i].outputs)) for i in ranked]

    def _is_owed(self, index: int) -> bool:
        backend, share = self._slower[index]
        too_little_stock = self.stock_nanoseconds < _STOCK_SHARE * self.nanoseconds
        too_few_models = self._spent_on_new_models[index] < share * self._shared_nanoseconds
        return too_few_models or (too_little_stock and backend is self._stock)

    @property
    def _shared_nanoseconds(self) -> float:
        """What the slower settings get shares of.

        A tool that needs screening takes most of the job's time. Another may take next to none:
        torch.compile is a thousand times slower than eager PyTorch, and would never come due.
        """
        if self.quick.overlay:
            return self.nanoseconds
        return 1e9 * (time.monotonic() - self._shares_start)

    def _share(self, rule: Rule | None, is_refusal: bool) -> bool:
        if rule:
            about = {"tool": self.label, "function": self.function, "is_refusal": is_refusal}
            self._session.share(about | {"rule": msgspec.to_builtins(rule)})
        return rule is not None

    def _file(self, original: Incident, minimal: Incident, is_minimal: bool) -> None:
        if confirmed := minimal.confirmed():
            self._casebook.file(confirmed, is_minimal)
        # A model whose slow part finishes in time is slow, and does not hang.
        elif original.seen.verdict != Verdict.TIMEOUT and (confirmed := original.confirmed()):
            # The reducer followed a failure that only the quick settings have.
            part = confirmed.located(self._overdue)
            smaller = (part.minimal(self._overdue) if self._reduce else part).confirmed()
            self._casebook.file(smaller or confirmed, is_minimal and smaller is not None)
        else:
            self.counters["unconfirmed"] += 1


def _last_node(judge: Judge) -> tuple[str, Traits]:
    return judge.case.graph.nodes[-1].op, judged_traits(judge)[-1]
