"""One tool in a campaign: how its time is shared, and what is done about its failures."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from diffbench.evals.backend import Backend
from diffbench.evals.findings.casebook import Casebook
from diffbench.evals.findings.incident import Incident
from diffbench.evals.fuzz.steering import Rule, Steering
from diffbench.graphs.judge import Judge
from diffbench.graphs.traits import case_traits
from diffbench.sdk.session import RemoteTool, Session

# Screening skips LLVM's optimizer and TVM's checks, so bugs there show only on stock settings.
STOCK_SHARE = 0.205
_ALTERNATIVE_SHARE = 0.06
_BACKLOG = 64


class Subject:
    def __init__(
        self,
        tool: RemoteTool,
        session: Session,
        casebook: Casebook,
        reduce: bool,
        overdue: Callable[[], bool],
    ) -> None:
        self.label = tool.label
        self.steering = Steering()
        self.counters: Counter[str] = Counter()
        self._stock = Backend(tool)
        # Every model goes here first.
        self.quick = self._stock.on(tool.description.screening)
        self._session = session
        self._casebook = casebook
        self._reduce = reduce
        self._overdue = overdue
        others = [overlay.settings for overlay in tool.description.alternatives]
        self._slower = [(self.quick.on(o), _ALTERNATIVE_SHARE / len(others)) for o in others]
        if self.quick.overlay:
            self._slower.append((self._stock, STOCK_SHARE))
        self._backlog: deque[Judge] = deque(maxlen=_BACKLOG)
        self._spent_on_new_models: Counter[int] = Counter()

    @property
    def nanoseconds(self) -> int:
        return self._stock.meter.total()

    @property
    def stock_nanoseconds(self) -> int:
        return self._stock.meter[frozenset()]

    def passed(self, judge: Judge) -> None:
        nodes = judge.case.graph.nodes
        for node, traits in zip(nodes, case_traits(judge.case, judge.values), strict=True):
            self.steering.passed(node.op, traits)

    def second_opinions(self, judge: Judge | None) -> Iterator[Incident]:
        """Runs models that passed the quick settings on each slower one, up to its share."""
        if judge and self._slower:
            self._backlog.append(judge)
        for index, (backend, share) in enumerate(self._slower):
            while self._backlog and self._spent_on_new_models[index] < share * self.nanoseconds:
                if self._session.stopping.is_set():
                    return
                judge, before = self._backlog.pop(), self.nanoseconds
                seen = backend.observe(judge)
                self._spent_on_new_models[index] += self.nanoseconds - before
                if seen.verdict.accuses:
                    yield Incident(backend, judge, seen)

    def investigate(self, incident: Incident) -> Judge:
        """Files the bug, if it is one, and steers round it. Returns the nodes that are at fault."""
        located = incident.shrunk(nodes_only=True, stop=self._overdue, on_pass=self.passed)
        minimal = located
        if self._reduce:
            minimal = located.shrunk(stop=self._overdue, on_pass=self.passed)
        is_minimal = self._reduce and not self._overdue()
        self._steer_round(located.judge, minimal.judge if is_minimal else None)
        if not incident.seen.verdict.accuses:
            self.counters["refusals"] += 1
        elif not self._casebook.count_if_known(minimal, is_minimal):
            self._file(incident, minimal, is_minimal)
        return located.judge

    def learn(self, notice: Mapping[str, Any]) -> None:
        rule = Rule(notice["op"], frozenset(notice["traits"]), frozenset(notice["reserve"]))
        self.steering.adopt(rule)

    def _file(self, original: Incident, minimal: Incident, is_minimal: bool) -> None:
        if confirmed := minimal.confirmed():
            shown = None if self._reduce else original.confirmed()
            self._casebook.file(confirmed, is_minimal, shown)
        elif confirmed := original.confirmed():
            # The reducer followed a failure that only the quick settings have.
            smaller = confirmed.shrunk(nodes_only=not self._reduce, stop=self._overdue).confirmed()
            self._casebook.file(smaller or confirmed, is_minimal and smaller is not None)
        else:
            self.counters["unconfirmed"] += 1

    def _steer_round(self, located: Judge, minimal: Judge | None) -> None:
        """The rule is about the last node, whose traits also name the nodes that feed it."""
        op = located.case.graph.nodes[-1].op
        traits = case_traits(located.case, located.values)[-1]
        reduced = case_traits(minimal.case, minimal.values)[-1] if minimal else frozenset()
        if not self.steering.expects_failure(traits):
            rule = self.steering.failed(op, traits, reduced)
            fields = {"op": op, "traits": sorted(rule.traits), "reserve": sorted(rule.reserve)}
            self._session.share({"tool": self.label, **fields})
