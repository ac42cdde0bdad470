"""Where an intermediary's evals and tools are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from diffbench.sdk import access
from diffbench.sdk.errors import BadInput
from diffbench.sdk.specs import ToolSpec
from diffbench.sdk.wire import host_target


class NotRegistered(BadInput):
    def __init__(self, kind: str, name: str, known: Mapping[str, object]) -> None:
        super().__init__(f"this bench has no {kind} {name!r}; it has {', '.join(known) or 'none'}")


class Peer(NamedTuple):
    target: str
    token: str = ""
    advice: str = ""


@dataclass(frozen=True)
class Registry:
    """Channel targets by name. An eval has one for each job that it can run in parallel.

    A tool's target may hold several addresses, joined by commas. Each DNS record is a replica.
    """

    evals: Mapping[str, Sequence[str]]
    tools: Mapping[str, str]
    # Whether a run may name an address that is not registered.
    open_addresses: bool = True
    # For each tool that need not be running, a clause on how to start it.
    advice: Mapping[str, str] = field(default_factory=dict)
    peer_token: str = field(default_factory=access.peer_token, repr=False)

    def eval_peers(self, name: str) -> Sequence[Peer]:
        if name not in self.evals:
            raise NotRegistered("eval", name, self.evals)
        return [Peer(target, self.peer_token) for target in self.evals[name]]

    def tool_peer(self, spec: ToolSpec) -> Peer:
        """Only an address that the operator chose is shown the token."""
        name = f"grpc://{spec.address}" if spec.address else spec.service
        if name in self.tools:
            return Peer(self.tools[name], self.peer_token, self.advice.get(name, ""))
        if spec.address and self.open_addresses:
            return Peer(host_target(spec.address))
        raise NotRegistered("tool", name, self.tools)
