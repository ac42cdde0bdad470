"""The intermediary's gRPC service."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import (
    AbstractContextManager,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from typing import Any, TypeVar

from diffbench.sdk import wire  # isort: skip  (quietens gRPC, so it comes first)

import grpc
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from diffbench.history import importing, messages, rules
from diffbench.history.comparison.differences import compare
from diffbench.history.store import Store
from diffbench.intermediary.recording import Recording
from diffbench.intermediary.registry import NotRegistered, Registry
from diffbench.intermediary.run import Bench, Run
from diffbench.intermediary.tool_link import UnfitTool
from diffbench.sdk.blobs import BlobStore
from diffbench.sdk.errors import BadInput, BenchFailure, NotFound
from diffbench.sdk.token_guard import aio_guards
from diffbench.v1 import history_pb2 as history
from diffbench.v1 import intermediary_pb2 as pb
from diffbench.v1 import intermediary_pb2_grpc as rpc

T = TypeVar("T")
Context = grpc.aio.ServicerContext[Any, Any]
# Within the servicer, Run names a method.
_Run = Run
_AnyRun = Run | Recording

_SERVICE = "diffbench.v1.IntermediaryService"
_DEFAULT_RUNS = 100


class IntermediaryServicer(rpc.IntermediaryServiceServicer):
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._live: dict[str, tuple[_AnyRun, asyncio.Task[None]]] = {}

    async def Run(self, request: pb.RunRequest, context: Context) -> AsyncIterator[pb.RunResponse]:
        async for event in self._events(Run(self._bench, request), context):
            yield pb.RunResponse(event=event)

    async def RecordRun(
        self, request_iterator: AsyncIterator[pb.RecordRunRequest], context: Context
    ) -> AsyncIterator[pb.RecordRunResponse]:
        async for event in self._events(Recording(self._bench, request_iterator), context):
            yield pb.RecordRunResponse(event=event)

    async def StopRun(self, request: pb.StopRunRequest, context: Context) -> pb.StopRunResponse:
        with suppress(NotFound):
            self._running(request.run_id).stop()
        return pb.StopRunResponse()

    async def Notify(self, request: pb.NotifyRequest, context: Context) -> pb.NotifyResponse:
        async with _statuses(context):
            self._running(request.run_id).notify(request.job, request.notices)
        return pb.NotifyResponse()

    async def PutBlob(
        self, request: pb.IntermediaryServicePutBlobRequest, context: Context
    ) -> pb.IntermediaryServicePutBlobResponse:
        async with _statuses(context):
            received = await asyncio.to_thread(self._bench.blobs.put, request.chunk)
        return pb.IntermediaryServicePutBlobResponse(received=received)

    async def ListServices(
        self, request: pb.ListServicesRequest, context: Context
    ) -> pb.ListServicesResponse:
        registry = self._bench.registry
        return pb.ListServicesResponse(evals=sorted(registry.evals), tools=sorted(registry.tools))

    async def ListRuns(self, request: pb.ListRunsRequest, context: Context) -> pb.ListRunsResponse:
        limit = request.limit if request.limit > 0 else _DEFAULT_RUNS
        return pb.ListRunsResponse(runs=await self._ask(context, Store.runs, limit))

    async def ReadLog(
        self, request: pb.ReadLogRequest, context: Context
    ) -> AsyncIterator[pb.ReadLogResponse]:
        for event in await self._ask(context, Store.events, request.run_id):
            yield pb.ReadLogResponse(event=event)

    async def ListResults(
        self, request: pb.ListResultsRequest, context: Context
    ) -> AsyncIterator[pb.ListResultsResponse]:
        for result in await self._ask(context, Store.results, request.run_id):
            yield result

    async def ListFindings(
        self, request: pb.ListFindingsRequest, context: Context
    ) -> AsyncIterator[pb.ListFindingsResponse]:
        query = Store.findings
        for finding in await self._ask(context, query, request.run_id, request.with_artifacts):
            yield pb.ListFindingsResponse(finding=finding)

    async def ImportRun(
        self, request_iterator: AsyncIterator[pb.ImportRunRequest], context: Context
    ) -> pb.ImportRunResponse:
        parts = [part async for part in request_iterator]
        events = [event for part in parts for event in part.events]
        results = [result for part in parts for result in part.results]
        return await self._ask(context, importing.import_run, events, results)

    async def ListSeries(
        self, request: history.ListSeriesRequest, context: Context
    ) -> history.ListSeriesResponse:
        return await self._ask(context, messages.list_series, request)

    async def ReadSeries(
        self, request: history.ReadSeriesRequest, context: Context
    ) -> AsyncIterator[history.ReadSeriesResponse]:
        for series in await self._ask(context, messages.read_series, request):
            yield series

    async def Compare(
        self, request: history.CompareRequest, context: Context
    ) -> history.CompareResponse:
        return await self._ask(context, compare, request)

    async def ListIdentifierRules(
        self, request: history.ListIdentifierRulesRequest, context: Context
    ) -> history.ListIdentifierRulesResponse:
        return history.ListIdentifierRulesResponse(rules=await self._ask(context, rules.list_rules))

    async def SetIdentifierRule(
        self, request: history.SetIdentifierRuleRequest, context: Context
    ) -> history.SetIdentifierRuleResponse:
        return await self._ask(context, rules.set_rule, request.rule)

    async def AcceptContents(
        self, request: history.AcceptContentsRequest, context: Context
    ) -> history.AcceptContentsResponse:
        await self._ask(context, rules.accept_contents, request.ids)
        return history.AcceptContentsResponse()

    async def RenderReport(
        self, request: pb.RenderReportRequest, context: Context
    ) -> AsyncIterator[pb.RenderReportResponse]:
        # Imported late, so that no other command waits for it.
        from diffbench.web.site import report

        files = report(self._bench.store)
        async with _statuses(context):
            while file := await asyncio.to_thread(next, files, None):
                yield pb.RenderReportResponse(path=file[0], content=file[1])

    async def settle(self) -> None:
        """Waits for cancelled runs to store their outcome."""
        await asyncio.gather(*(task for _, task in self._live.values()), return_exceptions=True)

    async def _events(self, run: _AnyRun, context: Context) -> AsyncIterator[pb.Event]:
        task = asyncio.create_task(run.execute())
        self._live[run.id] = run, task
        # An empty event marks the end, however it comes.
        task.add_done_callback(lambda _: run.journal.events.put_nowait(pb.Event()))
        task.add_done_callback(lambda _: self._live.pop(run.id))
        context.add_done_callback(lambda _: task.cancel())  # type: ignore[arg-type]
        while (event := await run.journal.events.get()).WhichOneof("kind"):
            yield event
        async with _statuses(context):
            await task

    def _running(self, run_id: str) -> _Run:
        run, _ = self._live.get(run_id, (None, None))
        if not isinstance(run, Run):
            raise NotFound(f"no run {run_id!r} is in progress")
        return run

    async def _ask(self, context: Context, query: Callable[..., T], *arguments: object) -> T:
        """On a thread of its own, so that no query waits for a run's writes, or holds them up."""
        async with _statuses(context):
            return await asyncio.to_thread(query, self._bench.store, *arguments)


@asynccontextmanager
async def _statuses(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except (NotRegistered, NotFound) as error:
        await context.abort(grpc.StatusCode.NOT_FOUND, wire.status_text(error))
    except UnfitTool as error:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, wire.status_text(error))
    except BadInput as error:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, wire.status_text(error))
    except BenchFailure as error:
        await context.abort(grpc.StatusCode.INTERNAL, wire.status_text(error))


@contextmanager
def serve_intermediary(
    registry: Registry, database: str, address: str, dashboard: int | None = None
) -> Iterator[str]:
    """Serves for as long as the block runs, and yields the bound address.

    `dashboard` is the descriptor of a listening socket, on which to serve the store's pages too.
    """
    bound: Future[str] = Future()
    done: Future[None] = Future()
    with closing(Store(database)) as store, ThreadPoolExecutor(1) as writer, BlobStore() as blobs:
        bench = Bench(registry, store, writer, blobs)
        thread = threading.Thread(target=uvloop.run, args=[_serve(bench, address, bound, done)])
        thread.start()
        try:
            with _dashboard(store, dashboard):
                yield bound.result()
        finally:
            done.set_result(None)
            thread.join()


def _dashboard(store: Store, descriptor: int | None) -> AbstractContextManager[None]:
    if descriptor is None:
        return nullcontext()
    from diffbench.web.server import serve_dashboard

    return serve_dashboard(store, descriptor)


async def _serve(bench: Bench, address: str, bound: Future[str], done: Future[None]) -> None:
    try:
        server = grpc.aio.server(interceptors=aio_guards(address), options=wire.OPTIONS)
        servicer = IntermediaryServicer(bench)
        rpc.add_IntermediaryServiceServicer_to_server(servicer, server)
        checks = health.aio.HealthServicer()
        await checks.set(_SERVICE, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        names = (_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, server)
        listening = wire.listen(server, address)
        await server.start()
    except Exception as error:
        bound.set_exception(error)
        return
    bound.set_result(listening)
    await asyncio.wrap_future(done)
    await server.stop(grace=None)
    await servicer.settle()
