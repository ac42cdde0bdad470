"""Serves an `Eval`, or several, over gRPC."""

import contextlib
import logging
import queue
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import grpc

from diffbench.sdk import heap
from diffbench.sdk.errors import BadInput, BenchFailure
from diffbench.sdk.eval import Eval
from diffbench.sdk.session import RunEnded, Session
from diffbench.sdk.values import decode_struct
from diffbench.sdk.wire import status_text
from diffbench.v1 import eval_pb2 as pb
from diffbench.v1.eval_pb2_grpc import EvalServiceServicer

_log = logging.getLogger(__name__)

# One eval, which answers to any name, or several by name.
Evals = type[Eval[Any]] | Mapping[str, type[Eval[Any]]]


class EvalServicer(EvalServiceServicer):
    def __init__(self, evals: Evals) -> None:
        self._evals = evals

    def Define(
        self, request: pb.EvalServiceDefineRequest, context: grpc.ServicerContext
    ) -> pb.EvalServiceDefineResponse:
        try:
            job = self._named(request.eval)(decode_struct(request.options))
            cases = job.cases()
        except BadInput as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, status_text(error))
        return pb.EvalServiceDefineResponse(
            name=job.name,
            id=job.id,
            mode=job.mode,
            cases=cases,
            requires=job.requires,
            timeout_seconds=job.timeout_seconds,
        )

    def Evaluate(
        self,
        request_iterator: Iterator[pb.EvalServiceEvaluateRequest],
        context: grpc.ServicerContext,
    ) -> Iterator[pb.EvalServiceEvaluateResponse]:
        start = next(request_iterator).start
        outbox: queue.SimpleQueue[pb.EvalServiceEvaluateResponse | Exception] = queue.SimpleQueue()
        session = Session(start, outbox.put)

        def listen() -> None:
            with contextlib.suppress(grpc.RpcError):
                for message in request_iterator:
                    session.receive(message)
            session.hang_up()

        def tidy() -> None:
            # A run that has hung up has lost its turn, and a timed one may have begun.
            if context.is_active():
                heap.tidy()

        def run() -> None:
            try:
                self._named(start.eval)(decode_struct(start.options)).run(session)
                tidy()
                outbox.put(pb.EvalServiceEvaluateResponse(end=pb.End()))
            except Exception as error:
                tidy()
                outbox.put(error)

        for task in (listen, run):
            threading.Thread(target=task, daemon=True).start()
        while not isinstance(item := outbox.get(), Exception):
            yield item
            if item.HasField("end"):
                return
        if isinstance(item, BadInput):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, status_text(item))
        if isinstance(item, BenchFailure):
            context.abort(grpc.StatusCode.INTERNAL, status_text(item))
        if not isinstance(item, RunEnded):
            _log.error("The %s eval failed", start.eval, exc_info=item)
            context.abort(grpc.StatusCode.INTERNAL, f"{type(item).__name__}: {status_text(item)}")

    def _named(self, name: str) -> type[Eval[Any]]:
        if not isinstance(self._evals, Mapping):
            return self._evals
        if name not in self._evals:
            raise BadInput(f"the eval service has no {name!r}; it has {', '.join(self._evals)}")
        return self._evals[name]
