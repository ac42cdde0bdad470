"""Learns which nodes one tool refuses or gets wrong, so that the generator can go round them."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from diffbench.graphs.traits import Traits, notable

# For each operator. Enough to have seen most of its dtypes and attributes work.
_PASSES_KEPT = 96
_RULES_KEPT = 256
# A rule may be too wide, and hide other bugs. So after this many nodes it lets one through, and
# then waits for several times as many: the rules that turn most away are tested most.
_FIRST_WAIT = 32
_WAIT_GROWTH = 8
# Some failures hang on lengths or values, which no trait shows. After this many rules for one
# cause, their common traits are avoided although nodes that have them pass, unless most do.
_STUBBORN = 2
_MOST_PASSES_SACRIFICED = 0.4
# One cause in this many operators is a fault of something that they share, such as broadcasting.
_SPREAD = 4
_ANY_OPERATOR = ""


@dataclass(eq=False)
class Rule:
    """A node that has all of `traits` is expected to fail."""

    op: str
    traits: Traits
    # What every failing node behind it had. It gains some of these when a node passes despite it.
    reserve: Traits
    # Equal for failures that seem to have one cause. Empty for a rule from a table.
    cause: str
    wait: int = _FIRST_WAIT
    turned_away: int = 0
    # The operators that a rule for every operator has proved wrong about.
    spared: Traits = frozenset()

    def let_through(self) -> None:
        self.turned_away = 0
        self.wait = max(self.wait, _FIRST_WAIT) * _WAIT_GROWTH


def turned_away(rules: Sequence[Rule]) -> bool:
    """Whether to avoid a node that matches these rules, or else let it through to test them."""
    for rule in rules:
        rule.turned_away += 1
    if any(rule.turned_away <= rule.wait for rule in rules):
        return True
    for rule in rules:
        rule.let_through()
    return False


class Steering:
    def __init__(self) -> None:
        self._rules: dict[str, deque[Rule]] = {}
        self._passes: defaultdict[str, deque[Traits]] = defaultdict(
            lambda: deque(maxlen=_PASSES_KEPT)
        )

    def matches(self, traits: Traits) -> list[Rule]:
        ops = self._rules.keys() & (traits | {_ANY_OPERATOR})
        rules = (rule for op in ops for rule in self._rules[op] if rule.traits <= traits)
        return [rule for rule in rules if rule.spared.isdisjoint(traits)]

    def adopt(self, rule: Rule) -> None:
        rules = self._rules.setdefault(rule.op, deque(maxlen=_RULES_KEPT))
        for covered in [r for r in rules if r.cause == rule.cause and rule.traits <= r.reserve]:
            rules.remove(covered)
            rule.wait = max(rule.wait, covered.wait)
        rules.append(rule)

    def passed(self, op: str, traits: Traits) -> None:
        self._passes[op].append(traits)
        for rule in self.matches(traits):
            if rule.op == _ANY_OPERATOR:
                rule.spared |= {op}
            elif self._narrow(rule):
                rule.wait = min(rule.wait, _FIRST_WAIT)
            elif not rule.cause:
                self._rules[op].remove(rule)

    def widen(self, op: str, traits: Traits, cause: str) -> Rule | None:
        """One rule for this failing node and earlier ones with its cause, if passes allow it."""
        earlier = [rule for rule in self._rules.get(op, ()) if rule.cause == cause]
        for old in earlier:
            common = old.reserve & traits
            if old.traits <= traits:
                old.reserve = common
                return old
            rule = Rule(op, notable(old.traits & traits), common, cause)
            if self._narrow(rule):
                self.adopt(rule)
                return rule
        if len(earlier) >= _STUBBORN:
            common = notable(traits.intersection(*(rule.reserve for rule in earlier)))
            passes = self._passes[op]
            if sum(common <= p for p in passes) <= _MOST_PASSES_SACRIFICED * len(passes):
                self.adopt(rule := Rule(op, common, common, cause))
                return rule
        return None

    def generalize(self, op: str, traits: Traits, cause: str) -> Rule | None:
        """A rule for every operator, if nodes like those that failed for this cause often do."""
        for rule in self._rules.get(_ANY_OPERATOR, ()):
            if rule.cause == cause and rule.traits <= traits:
                rule.spared -= {op}
                return rule
        earlier = [r for rules in self._rules.values() for r in rules if r.cause == cause and r.op]
        pairs = ({first, second} for first in sorted(notable(traits)) for second in sorted(traits))
        groups = dict.fromkeys(tuple(r for r in earlier if pair <= r.reserve) for pair in pairs)
        for alike in sorted(groups, key=len, reverse=True):
            if len({op, *(rule.op for rule in alike)}) < _SPREAD:
                continue
            common = traits.intersection(*(rule.reserve for rule in alike))
            failing = {op, *(rule.op for rule in alike)}
            working = {
                name for name, kept in self._passes.items() if any(common <= p for p in kept)
            }
            if len(spared := frozenset(working - failing)) <= len(failing):
                self.adopt(rule := Rule(_ANY_OPERATOR, common, common, cause, spared=spared))
                return rule
        return None

    def strangeness(self, op: str, traits: Traits) -> float:
        """How unlike a node is to those that have passed, and so how likely to be at fault."""
        if self.matches(traits):
            return math.inf
        marked, passes = notable(traits), self._passes[op]
        return min((len(marked - p) for p in passes), default=len(marked)) + 1 / (1 + len(passes))

    def learn(self, op: str, traits: Traits, minimal: Traits, cause: str) -> Rule:
        """`minimal` are the failing node's traits after reduction, or empty."""
        common = minimal & traits if op in minimal else traits
        rule = Rule(op, notable(minimal & traits) | {op}, common, cause)
        self._narrow(rule)
        self.adopt(rule)
        return rule

    def _narrow(self, rule: Rule) -> bool:
        """Adds as few traits as will set the rule apart from the nodes that have passed.

        Returns False if one of them has every trait in the reserve, and so cannot be set apart.
        """
        matching = [p for p in self._passes[rule.op] if rule.traits <= p]
        passes = [p for p in matching if not rule.reserve <= p]
        separable = len(passes) == len(matching)
        while passes:
            lacking = Counter(trait for p in passes for trait in rule.reserve - p)
            best = max(sorted(lacking), key=lambda trait: (lacking[trait], bool(notable([trait]))))
            rule.traits |= {best}
            passes = [p for p in passes if best in p]
        return separable
