"""Merges the findings of a run's jobs."""

from diffbench.history.recorder import bare
from diffbench.v1.result_pb2 import Finding


class Ledger:
    def __init__(self) -> None:
        # Without artifacts, in the order found.
        self.findings: list[Finding] = []
        self._by_key: dict[tuple[str, str], Finding] = {}

    def add(self, finding: Finding) -> bool:
        """Whether it is new. One that shares an ID or an alias with another adds to that one."""
        keys = [(finding.tool, key) for key in (finding.id, *finding.aliases)]
        first = next((self._by_key[key] for key in keys if key in self._by_key), None)
        if first is None:
            self.findings.append(entry := bare(finding))
            self._by_key.update(dict.fromkeys(keys, entry))
            return True
        first.count += finding.count
        for key in keys:
            if key not in self._by_key:
                self._by_key[key] = first
                first.aliases.append(key[1])
        return False
