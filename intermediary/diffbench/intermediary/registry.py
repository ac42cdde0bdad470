"""Where an intermediary's evals and tools are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from diffbench.sdk.errors import BadInput
from diffbench.sdk.specs import ToolSpec
from diffbench.sdk.wire import host_target


class NotRegistered(BadInput):
    def __init__(self, kind: str, name: str, known: Mapping[str, object]) -> None:
        super().__init__(f"this bench has no {kind} {name!r}; it has {', '.join(known) or 'none'}")


@dataclass(frozen=True)
class Registry:
    """Channel targets by name. An eval has one for each job that it can run in parallel."""

    evals: Mapping[str, Sequence[str]]
    tools: Mapping[str, str]

    def eval_targets(self, name: str) -> Sequence[str]:
        if name not in self.evals:
            raise NotRegistered("eval", name, self.evals)
        return self.evals[name]

    def tool_target(self, spec: ToolSpec) -> str:
        if spec.address:
            return host_target(spec.address)
        if spec.service not in self.tools:
            raise NotRegistered("tool", spec.service, self.tools)
        return self.tools[spec.service]
