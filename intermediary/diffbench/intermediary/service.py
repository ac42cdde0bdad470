"""The intermediary's gRPC service."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import (
    AbstractContextManager,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from functools import partial
from typing import Any, TypeVar

from diffbench.sdk import wire  # isort: skip  (quietens gRPC, so it comes first)

import grpc
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from diffbench.history import importing, messages, rules
from diffbench.history.comparison.differences import compare
from diffbench.history.store import Store
from diffbench.intermediary.gate import Gate, HostLock
from diffbench.intermediary.patience import outage_seconds
from diffbench.intermediary.recording import Recording
from diffbench.intermediary.registry import NotRegistered, Registry
from diffbench.intermediary.replicas import UnfitTool, is_running
from diffbench.intermediary.run import Bench, Run
from diffbench.sdk.blobs import BlobStore
from diffbench.sdk.errors import BadInput, BenchFailure, NotFound
from diffbench.sdk.shared_blobs import SharedBlobs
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
_ROLL_CALL_SECONDS = 1
MAX_RUNS = 256
# An import is one transaction, so it is held in memory until its last part has come.
MAX_IMPORT_BYTES = 1 << 30


class IntermediaryServicer(rpc.IntermediaryServiceServicer):
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._live: dict[str, tuple[_AnyRun, asyncio.Task[None]]] = {}
        self._importing = 0

    async def Run(self, request: pb.RunRequest, context: Context) -> AsyncIterator[pb.RunResponse]:
        async for item in self._follow(Run(self._bench, request), context):
            if not isinstance(item, str):
                yield pb.RunResponse(event=item)
            elif request.notes:
                yield pb.RunResponse(note=item)

    async def RecordRun(
        self, request_iterator: AsyncIterator[pb.RecordRunRequest], context: Context
    ) -> AsyncIterator[pb.RecordRunResponse]:
        async for item in self._follow(Recording(self._bench, request_iterator), context):
            if not isinstance(item, str):
                yield pb.RecordRunResponse(event=item)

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
            received = await self._chore(self._bench.blobs.put, request.chunk)
        return pb.IntermediaryServicePutBlobResponse(received=received)

    async def ListServices(
        self, request: pb.ListServicesRequest, context: Context
    ) -> pb.ListServicesResponse:
        registry = self._bench.registry
        optional = [label for label in registry.tools if label in registry.advice]
        running = (is_running(registry.tools[label], _ROLL_CALL_SECONDS) for label in optional)
        answers = dict(zip(optional, await asyncio.gather(*running), strict=True))
        tools = [label for label in sorted(registry.tools) if answers.get(label, True)]
        return pb.ListServicesResponse(evals=sorted(registry.evals), tools=tools)

    async def ListRuns(self, request: pb.ListRunsRequest, context: Context) -> pb.ListRunsResponse:
        limit = request.limit if request.limit > 0 else _DEFAULT_RUNS
        return pb.ListRunsResponse(runs=await self._ask(context, Store.runs, limit))

    async def ReadLog(
        self, request: pb.ReadLogRequest, context: Context
    ) -> AsyncIterator[pb.ReadLogResponse]:
        async for event in self._each(context, Store.events, request.run_id):
            yield pb.ReadLogResponse(event=event)

    async def ListResults(
        self, request: pb.ListResultsRequest, context: Context
    ) -> AsyncIterator[pb.ListResultsResponse]:
        async for result in self._each(context, Store.results, request.run_id):
            yield result

    async def ListFindings(
        self, request: pb.ListFindingsRequest, context: Context
    ) -> AsyncIterator[pb.ListFindingsResponse]:
        query = Store.findings
        async for finding in self._each(context, query, request.run_id, request.with_artifacts):
            yield pb.ListFindingsResponse(finding=finding)

    async def ImportRun(
        self, request_iterator: AsyncIterator[pb.ImportRunRequest], context: Context
    ) -> pb.ImportRunResponse:
        events: list[pb.Event] = []
        results: list[pb.ListResultsResponse] = []
        held = 0
        try:
            async for part in request_iterator:
                async with self._bench.lull.turn():
                    held += (size := part.ByteSize())
                    self._importing += size
                    if self._importing > MAX_IMPORT_BYTES:
                        limit = f"imports in progress may hold {MAX_IMPORT_BYTES >> 20:,} MiB"
                        await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, limit)
                    events += part.events
                    results += part.results
            return await self._ask(context, importing.import_run, events, results)
        finally:
            self._importing -= held

    async def ListSeries(
        self, request: history.ListSeriesRequest, context: Context
    ) -> history.ListSeriesResponse:
        return await self._ask(context, messages.list_series, request)

    async def ReadSeries(
        self, request: history.ReadSeriesRequest, context: Context
    ) -> AsyncIterator[history.ReadSeriesResponse]:
        async for series in self._each(context, messages.read_series, request):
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
            while file := await self._chore(next, files, None):
                yield pb.RenderReportResponse(path=file[0], content=file[1])

    async def settle(self, dismiss: Callable[[], None]) -> None:
        """Waits for cancelled runs to store their outcome."""
        await asyncio.gather(*(run.journal.is_decided.wait() for run, _ in self._live.values()))
        # Before the runs have released their modules, which a stuck tool would hold up.
        dismiss()
        await asyncio.gather(*(task for _, task in self._live.values()), return_exceptions=True)

    async def _follow(self, run: _AnyRun, context: Context) -> AsyncIterator[pb.Event | str]:
        if len(self._live) >= MAX_RUNS:
            problem = f"{MAX_RUNS} runs are in progress or waiting already; try again later"
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, problem)
        task = asyncio.create_task(run.execute())
        self._live[run.id] = run, task
        task.add_done_callback(lambda _: run.journal.feed.close())
        task.add_done_callback(lambda _: run.journal.is_decided.set())
        task.add_done_callback(lambda _: self._live.pop(run.id))
        context.add_done_callback(lambda _: task.cancel())  # type: ignore[arg-type]
        async for item in run.journal.feed:
            yield item
        async with _statuses(context):
            await task

    def _running(self, run_id: str) -> _Run:
        run, _ = self._live.get(run_id, (None, None))
        if not isinstance(run, Run):
            raise NotFound(f"no run {run_id!r} is in progress")
        return run

    async def _ask(self, context: Context, query: Callable[..., T], *arguments: object) -> T:
        async with _statuses(context):
            return await self._chore(query, self._bench.store, *arguments)

    async def _each(
        self, context: Context, query: Callable[..., Iterable[T]], *arguments: object
    ) -> AsyncIterator[T]:
        """No turn is held while an item is sent, since the client may be slow to take it."""
        for item in await self._ask(context, query, *arguments):
            await self._bench.lull.enter()
            self._bench.lull.leave()
            yield item

    async def _chore(self, work: Callable[..., T], *arguments: object) -> T:
        """On a thread, so that it neither waits for a run's writes nor holds them up."""
        lull = self._bench.lull
        await lull.enter()
        # The thread goes on if the call is cancelled, and so must its turn.
        working = asyncio.get_running_loop().run_in_executor(None, work, *arguments)
        working.add_done_callback(lambda _: lull.leave())
        return await asyncio.shield(working)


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
    registry: Registry,
    database: str,
    address: str,
    dashboard: int | None = None,
    dismiss: Callable[[], None] = lambda: None,
) -> Iterator[str]:
    """Serves for as long as the block runs, and yields the bound address.

    `dashboard` is the descriptor of a listening socket, on which to serve the store's pages too.
    `dismiss` is called at the end, once no run would blame a tool for stopping.
    """
    bound: Future[str] = Future()
    done: Future[None] = Future()
    shared = SharedBlobs.at_hand()
    with (
        closing(Store(database, outage_seconds())) as store,
        closing(HostLock(os.environ.get("DIFFBENCH_QUEUE") or store.identity)) as host,
        ThreadPoolExecutor(1) as writer,
        BlobStore(shared.directory if shared else None) as blobs,
    ):
        bench = Bench(registry, store, writer, blobs, Gate(host))
        serving = _serve(bench, address, bound, done, dismiss)
        thread = threading.Thread(target=uvloop.run, args=[serving])
        thread.start()
        try:
            listening = bound.result()
            with _dashboard(store, dashboard):
                yield listening
        finally:
            done.set_result(None)
            thread.join()


def _dashboard(store: Store, descriptor: int | None) -> AbstractContextManager[None]:
    if descriptor is None:
        return nullcontext()
    from diffbench.web.server import serve_dashboard

    return serve_dashboard(store, descriptor)


@contextmanager
def _threads_turn(
    gate: Gate, loop: asyncio.AbstractEventLoop, is_handed: bool = False
) -> Iterator[None]:
    if is_handed:
        loop.call_soon_threadsafe(gate.join)
    else:
        asyncio.run_coroutine_threadsafe(gate.enter(), loop).result()
    try:
        yield
    finally:
        # The bench may have stopped meanwhile.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(gate.leave)


async def _serve(
    bench: Bench, address: str, bound: Future[str], done: Future[None], dismiss: Callable[[], None]
) -> None:
    bench.store.turn = partial(_threads_turn, bench.lull, asyncio.get_running_loop())
    try:
        # A client that vanishes would otherwise keep its turn for ever. On a Unix socket none can,
        # and a silent one is only suspended.
        options = (*wire.OPTIONS, *(() if wire.is_socket(address) else wire.KEEPALIVE))
        server = grpc.aio.server(interceptors=aio_guards(address), options=options)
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
    await servicer.settle(dismiss)
