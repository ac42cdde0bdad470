"""Serves a peer that answers in GradBench's JSON as a tool."""

import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from msgspec import UNSET

from diffbench.intermediary.bridge.json_text import Garbled, with_arrays
from diffbench.intermediary.bridge.peers import Peer, Peers
from diffbench.intermediary.bridge.reading import Response, read_response
from diffbench.intermediary.bridge.writing import Fields, Script
from diffbench.sdk.errors import BenchFailure
from diffbench.sdk.tool import Call, Module, Program, Tool, ToolFailure
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.tool_pb2 import CAPABILITY_ANALYSES, DescribeResponse

_NAMESPACE = uuid.UUID("0c1f4f0e-6f0b-4b53-9a3e-5d1f7be3c2a4")


def foreign_id(label: str) -> str:
    """GradBench's programs have no UUID, so what they are called stands in for one."""
    return str(uuid.uuid5(_NAMESPACE, label))


@dataclass(frozen=True)
class _Conversation:
    peer: Peer
    script: Script

    def ask(self, message: Fields, call: Call) -> Response:
        self.peer.send(message)
        return read_response(self.peer.receive(call.deadline - time.monotonic()), message["id"])


class JsonTool(Tool):
    """The peer starts with the first Define, so that its failing to is a round of the run."""

    version = ""

    def __init__(self, label: str, peers: Peers, is_original: bool) -> None:
        self.name, self.id = label, foreign_id(label)
        self._peers = peers
        self._is_original = is_original
        self._conversation: _Conversation | None = None
        self._turn = threading.Lock()

    def describe(self, settings: Mapping[str, str]) -> DescribeResponse:
        description = super().describe(settings)
        description.capabilities.append(CAPABILITY_ANALYSES)
        return description

    def define(self, module: Module, call: Call) -> Program:
        if module.onnx:
            raise ToolFailure(Verdict.UNSUPPORTED, "GradBench's JSON cannot carry an ONNX model")
        with self.speaking(module.name, call) as talk:
            response = talk.ask(talk.script.define(module.name), call)
            if response.success is None:
                raise Garbled('it answered a define without "success"')
            _accept(response, Verdict.UNSUPPORTED, call)
        return _JsonModule(self, module.name)

    def analyse(self, verdict: Verdict, message: str, call: Call) -> None:
        with self.speaking("", call) as talk:
            analysis = talk.script.analysis(call.round_id, verdict, message)
            if analysis and not self._is_original:
                talk.ask(analysis, call)
            elif analysis and talk.peer.is_caller:
                talk.peer.send(analysis)

    def close(self) -> None:
        if (talk := self._conversation) and self._is_original and talk.peer.is_caller:
            talk.peer.send(talk.script.end())
        self._peers.close()

    @contextmanager
    def speaking(self, module: str, call: Call) -> Iterator[_Conversation]:
        """A peer that breaks the protocol is dismissed, and the next call gets a new one."""
        with self._turn:
            try:
                if not (talk := self._conversation):
                    talk = _Conversation(self._peers.open(), Script(self._is_original))
                    self._conversation = talk
                    if not self._is_original:
                        talk.ask(talk.script.start(module), call)
                yield talk
            except (EOFError, Garbled, TimeoutError) as error:
                raise self._dismiss(error, call) from None

    def _dismiss(self, error: Exception, call: Call) -> Exception:
        talk, self._conversation = self._conversation, None
        cause = str(error)
        if talk:
            if isinstance(error, EOFError):
                cause = f"it {talk.peer.ending() or 'closed its output'} before it answered"
            # Closing takes seconds if the peer is stuck, and the answer is due.
            threading.Thread(target=talk.peer.close).start()
        if isinstance(error, TimeoutError):
            return ToolFailure(Verdict.TIMEOUT, f"no answer in {call.timeout_seconds:g} s")
        return BenchFailure(cause)


class _JsonModule(Program):
    def __init__(self, tool: JsonTool, name: str) -> None:
        self._tool = tool
        self._name = name

    def evaluate(self, function: str, argument: Any, call: Call) -> object:
        with self._tool.speaking(self._name, call) as talk:
            message = talk.script.evaluate(
                call.round_id, self._name, function, argument, call.description
            )
            response = talk.ask(message, call)
            if response.success is None and not talk.script.is_original:
                raise Garbled('it answered without "success"; does it need --dialect original?')
            _accept(response, Verdict.ERROR, call)
            if response.output is UNSET:
                raise Garbled("it reported success but gave no output")
            return with_arrays(response.output)


def _accept(response: Response, verdict: Verdict, call: Call) -> None:
    call.timings.update(response.samples)
    if refusal := response.refusal:
        raise ToolFailure(verdict, refusal)
