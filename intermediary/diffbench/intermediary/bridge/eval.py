"""Serves a peer that asks in GradBench's JSON as an eval."""

import threading
from contextlib import closing
from typing import Any

from diffbench.intermediary.bridge import json_text, reading, writing
from diffbench.intermediary.bridge.json_text import Garbled
from diffbench.intermediary.bridge.peers import Peer, Peers
from diffbench.intermediary.bridge.tool import foreign_id
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.eval import Eval, Options
from diffbench.sdk.session import Session
from diffbench.v1.result_pb2 import BenchmarkCase
from diffbench.v1.tool_pb2 import Module


def json_eval(label: str, peers: Peers) -> type[Eval[Any]]:
    class JsonEval(Eval[Options]):
        name, id = label, foreign_id(label)
        options_type = Options

        def run(self, session: Session) -> None:
            if len(session.tools) > 1:
                raise BadInput("an eval that speaks GradBench's JSON takes one tool in a run")
            try:
                with closing(peers.open()) as peer:
                    _Conversation(peer, session).run()
            except Garbled as error:
                raise BenchFailure(str(error)) from None

    return JsonEval


class _Conversation:
    def __init__(self, peer: Peer, session: Session) -> None:
        self._peer = peer
        self._session = session
        (self._tool,) = session.tools
        self._handles: dict[str, str] = {}
        # The round and the case of each evaluate, until it is analysed.
        self._evaluated: dict[reading.Id, tuple[int, BenchmarkCase] | None] = {}
        self._has_asked = False
        self._owes_end = False
        # The original dialect has no word for a failed evaluate, so its evals may trip over one.
        self._was_let_down = False

    def run(self) -> None:
        threading.Thread(target=self._close_when_stopped, daemon=True).start()
        try:
            while not isinstance(message := self._next(), reading.End):
                if response := self._answer(message):
                    self._peer.send(response)
            for analysis in message.validations:
                self._analyse(analysis)
            self._owes_end = False
        except EOFError:
            pass
        ending = self._peer.ending(None)
        if not (self._peer.is_caller or self._was_let_down or self._session.stopping.is_set()):
            self._check(ending)

    def _next(self) -> reading.Message:
        return reading.read_message(self._peer.receive())

    def _answer(self, message: reading.Message) -> writing.Fields | None:
        match message:
            case reading.Start(id_):
                return {"id": id_, "tool": self._tool.description.name}
            case reading.Define(id_, module):
                self._has_asked = True
                if earlier := self._handles.get(module):
                    self._tool.release(earlier)
                answer = self._tool.define(Module(name=module))
                self._handles[module] = answer.handle
                return writing.defined(id_, answer.failure, answer.timings)
            case reading.Evaluate():
                return self._evaluate(message)
            case reading.Analysis():
                self._analyse(message)
                return None if message.is_original else {"id": message.id}
            case reading.Unknown(id_):
                return {"id": id_}
        return None

    def _evaluate(self, message: reading.Evaluate) -> writing.Fields:
        answer = self._tool.evaluate(
            self._handles.get(message.module) or Module(name=message.module),
            message.function,
            json_text.with_arrays(message.input),
            description=message.description or "",
        )
        self._evaluated[message.id] = answer.round_id, message.case()
        self._has_asked = True
        self._owes_end |= message.is_original
        self._was_let_down |= message.is_original and answer.failure is not None
        return writing.evaluated(
            message.id, answer.failure, answer.timings, answer.output, message.is_original
        )

    def _analyse(self, analysis: reading.Analysis) -> None:
        if analysis.of not in self._evaluated:
            raise Garbled(f"it analysed message {analysis.of!r}, which was no evaluate")
        # The original dialect's end repeats its analyses, and may add to them.
        if evaluated := self._evaluated[analysis.of]:
            self._session.analyse(*evaluated, analysis.verdict, analysis.error or "")
            self._evaluated[analysis.of] = None

    def _check(self, ending: str) -> None:
        if ending:
            raise Garbled(f"it {ending}")
        if not self._has_asked:
            raise Garbled("it ended without asking the tool anything")
        if self._owes_end:
            raise Garbled(reading.NO_END)

    def _close_when_stopped(self) -> None:
        self._session.stopping.wait()
        self._peer.close()
