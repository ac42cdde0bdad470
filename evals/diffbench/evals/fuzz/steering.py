"""Learns which nodes one tool refuses or gets wrong, so that the generator can go round them."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

from diffbench.graphs.traits import Traits, notable

# For each operator. Enough to have seen most of its dtypes and attributes work.
_PASSES_KEPT = 96
_RULES_KEPT = 256


@dataclass
class Rule:
    """A node that has all of `traits` is expected to fail."""

    op: str
    traits: Traits
    # The traits that it may gain when a node passes in spite of it: those of a node that failed.
    reserve: Traits


class Steering:
    def __init__(self) -> None:
        self._rules: dict[str, deque[Rule]] = {}
        self._passes: defaultdict[str, deque[Traits]] = defaultdict(
            lambda: deque(maxlen=_PASSES_KEPT)
        )

    def __iter__(self) -> Iterator[Rule]:
        return (rule for rules in self._rules.values() for rule in rules)

    def expects_failure(self, traits: Traits) -> bool:
        return any(
            rule.traits <= traits for op in self._rules.keys() & traits for rule in self._rules[op]
        )

    def passed(self, op: str, traits: Traits) -> None:
        self._passes[op].append(traits)
        for rule in self._rules.get(op, ()):
            if rule.traits <= traits:
                self._narrow(rule, frozenset())

    def failed(self, op: str, traits: Traits, minimal: Traits) -> Rule:
        """`minimal` are the same node's traits after reduction, or empty."""
        rule = Rule(op, notable(minimal & traits) | {op}, traits)
        self._narrow(rule, minimal)
        self.adopt(rule)
        return rule

    def adopt(self, rule: Rule) -> None:
        self._rules.setdefault(rule.op, deque(maxlen=_RULES_KEPT)).append(rule)

    def _narrow(self, rule: Rule, preferred: Traits) -> None:
        """Adds as few traits as will set the rule apart from the nodes that have passed."""
        # One that differs in no trait passed by luck of its values, and cannot be set apart.
        passes = [p for p in self._passes[rule.op] if rule.traits <= p and not rule.reserve <= p]
        while passes:
            lacking = Counter(trait for p in passes for trait in rule.reserve - p)
            best = max(sorted(lacking), key=lambda t: (lacking[t], t in preferred, t[0] != "("))
            rule.traits |= {best}
            passes = [p for p in passes if best in p]
