"""Drives a bench from Python. The command line uses nothing else."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Self

from diffbench.sdk import wire  # isort: skip  (quietens gRPC, so it comes first)

import grpc

from diffbench.sdk import access, blobs
from diffbench.sdk.errors import BadInput, BenchFailure, encodable
from diffbench.sdk.values import encode_struct
from diffbench.v1 import history_pb2 as history
from diffbench.v1 import intermediary_pb2 as pb
from diffbench.v1.intermediary_pb2_grpc import IntermediaryServiceStub
from diffbench.v1.result_pb2 import Finding
from diffbench.v1.value_pb2 import Struct

if TYPE_CHECKING:
    from diffbench.sdk.model_files import ModelFiles

_CONNECT_SECONDS = 10
# Even with a million samples each, this many results fit in a message.
_IMPORT_BATCH = 100


class Client:
    """Its methods raise BadInput where the caller is at fault, and otherwise BenchFailure."""

    def __init__(self, address: str, token: str | None = None) -> None:
        """`address` is that of a running intermediary: `host:port` or `unix:PATH`.

        `token` defaults to the environment's DIFFBENCH_TOKEN.
        """
        self.address = address.removeprefix("grpc://")
        if wire.is_socket(self.address):
            self._channel = wire.channel(self.address)
        else:
            token = access.token() if token is None else token and access.checked(token, "token")
            self._channel = wire.channel(wire.host_target(self.address), token, wire.KEEPALIVE)
        self._stub = IntermediaryServiceStub(self._channel)
        try:
            services = self._stub.ListServices(pb.ListServicesRequest(), timeout=_CONNECT_SECONDS)
        except grpc.RpcError as error:
            self.close()
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                problem = "does not accept this token" if token else "needs a token"
                raise BadInput(f"the bench at {address} {problem}: set DIFFBENCH_TOKEN") from None
            hint = wire.tls_hint(error)
            raise BadInput(f"no diffbench intermediary answers at {address}{hint}") from None
        self.evals = list(services.evals)
        self.tools = list(services.tools)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Also cancels the runs in progress."""
        self._channel.close()

    def run(
        self,
        eval_name: str,
        tools: Sequence[str],
        options: Mapping[str, object] | None = None,
        *,
        jobs: int = 0,
        timeout_seconds: float = 0,
        whole_rounds: bool = False,
        label: str = "",
        driven: bool = False,
        on_note: Callable[[str], object] | None = None,
    ) -> "Run":
        """`on_note` hears what the run is waiting for, as its events are read."""
        request = pb.RunRequest(
            eval=eval_name,
            tools=tools,
            options=encode_struct(options or {}),
            jobs=jobs,
            timeout_seconds=timeout_seconds,
            whole_rounds=whole_rounds,
            label=encodable(label),
            driven=driven,
            notes=on_note is not None,
        )
        responses = self._stub.Run(request)
        return Run(self._stub, _without_notes(responses, on_note) if on_note else responses)

    def record(
        self, started: pb.RunStarted, options: Mapping[str, object], events: Iterable[pb.Event]
    ) -> "Run":
        """Stores a campaign that is going on elsewhere. Another thread reads `events`."""
        first = pb.RecordRunRequest(event=pb.Event(started=started), options=encode_struct(options))
        requests = chain([first], (pb.RecordRunRequest(event=event) for event in events))
        return Run(self._stub, self._stub.RecordRun(requests))

    def upload(self, content: blobs.Content, digest: str = "") -> str:
        """Sends a file unless the bench has it already, and returns its digest."""
        digest = digest or blobs.digest_of(content)
        chunk = blobs.probe(digest, content)
        with _translated():
            while True:
                request = pb.IntermediaryServicePutBlobRequest(chunk=chunk)
                received = self._stub.PutBlob(request).received
                if received >= chunk.size:
                    return digest
                chunk = blobs.chunk_at(digest, content, received)

    def upload_model(self, files: "ModelFiles") -> dict[str, object]:
        """Returns an entry for the `models` option of the `check` and `reduce` evals."""
        return {
            "name": files.name,
            "digest": self.upload(files.model),
            "data_digests": [self.upload(path, digest) for digest, path in files.data.items()],
            "data_sets": [
                {part: self.upload(content) for part, content in data_set.items()}
                for data_set in files.data_sets
            ],
        }

    def runs(self, limit: int = 0) -> list[pb.StoredRun]:
        with _translated():
            return list(self._stub.ListRuns(pb.ListRunsRequest(limit=limit)).runs)

    def log(self, run_id: str) -> list[pb.Event]:
        request = pb.ReadLogRequest(run_id=encodable(run_id))
        with _translated():
            return [item.event for item in self._stub.ReadLog(request)]

    def results(self, run_id: str) -> list[pb.ListResultsResponse]:
        with _translated():
            return list(self._stub.ListResults(pb.ListResultsRequest(run_id=encodable(run_id))))

    def findings(self, run_id: str = "", *, with_artifacts: bool = False) -> list[Finding]:
        request = pb.ListFindingsRequest(run_id=run_id, with_artifacts=with_artifacts)
        with _translated():
            return [item.finding for item in self._stub.ListFindings(request)]

    def report(self) -> Iterator[tuple[str, bytes]]:
        """The dashboard as static files, each with its path."""
        with _translated():
            for file in self._stub.RenderReport(pb.RenderReportRequest()):
                yield file.path, file.content

    def import_run(
        self, events: Sequence[pb.Event], results: Sequence[pb.ListResultsResponse]
    ) -> pb.ImportRunResponse:
        """Stores a run that finished elsewhere. ImportRunRequest says what it must hold."""
        starts = range(0, max(len(events), len(results)), _IMPORT_BATCH)
        batches = (slice(start, start + _IMPORT_BATCH) for start in starts)
        parts = (pb.ImportRunRequest(events=events[b], results=results[b]) for b in batches)
        with _translated():
            return self._stub.ImportRun(parts)

    def series(
        self, text: str = "", *, limit: int = 0, offset: int = 0, **filters: str
    ) -> history.ListSeriesResponse:
        """`filters` are the other fields of SeriesFilter: `eval`, `tool` and `machine`."""
        fields = {name: encodable(value) for name, value in (filters | {"text": text}).items()}
        chosen = history.SeriesFilter(**fields)
        request = history.ListSeriesRequest(filter=chosen, limit=limit, offset=offset)
        with _translated():
            return self._stub.ListSeries(request)

    def timelines(
        self, series_ids: Iterable[str], metric: str = ""
    ) -> list[history.ReadSeriesResponse]:
        """The points and change points of each series."""
        request = history.ReadSeriesRequest(series_ids=series_ids, metric=encodable(metric))
        with _translated():
            return list(self._stub.ReadSeries(request))

    def compare(
        self,
        before: str = "",
        after: str = "",
        *,
        eval: str = "",
        tool: str = "",
        metrics: Sequence[str] = (),
        across_machines: bool = False,
        hours: float = 0,
    ) -> history.CompareResponse:
        """CompareRequest explains the arguments."""
        request = history.CompareRequest(
            before=encodable(before),
            after=encodable(after),
            eval=encodable(eval),
            tool=encodable(tool),
            metrics=map(encodable, metrics),
            across_machines=across_machines,
            hours=hours,
        )
        with _translated():
            return self._stub.Compare(request)

    def identifier_rules(self) -> list[history.IdentifierRule]:
        with _translated():
            return list(self._stub.ListIdentifierRules(history.ListIdentifierRulesRequest()).rules)

    def set_identifier_rule(
        self, name: str, *, default: str | None = None, dropped: bool = False
    ) -> history.SetIdentifierRuleResponse:
        """With neither a default nor `dropped`, removes the identifier's rule."""
        rule = history.IdentifierRule(name=encodable(name))
        if dropped:
            rule.dropped = True
        elif default is not None:
            rule.default_value = encodable(default)
        with _translated():
            return self._stub.SetIdentifierRule(history.SetIdentifierRuleRequest(rule=rule))

    def accept_contents(self, ids: Iterable[str]) -> None:
        """Lets the next run bring other bytes under these IDs."""
        with _translated():
            self._stub.AcceptContents(history.AcceptContentsRequest(ids=map(encodable, ids)))


class Run(Iterable[pb.Event]):
    """A run in progress. Iterate over it for its events, or `wait` for the last."""

    def __init__(
        self, stub: IntermediaryServiceStub, call: Iterable[pb.RunResponse | pb.RecordRunResponse]
    ) -> None:
        # Known from the first event on.
        self.id = ""
        self._finished: pb.RunFinished | None = None
        self._stub = stub
        self._call = call

    def __iter__(self) -> Iterator[pb.Event]:
        with _translated():
            for response in self._call:
                event = response.event
                if event.HasField("started"):
                    self.id = event.started.run_id
                elif event.HasField("finished"):
                    self._finished = event.finished
                yield event

    def wait(self) -> pb.RunFinished:
        for _ in self:
            pass
        if self._finished is None:
            raise BenchFailure("the run ended with no outcome")
        return self._finished

    def stop(self) -> None:
        """Asks the eval to hand in what it has. The remaining events still arrive."""
        with _translated():
            self._stub.StopRun(pb.StopRunRequest(run_id=self.id))

    def notify(self, job: int, notices: Iterable[Struct]) -> None:
        """For a driven run."""
        with _translated():
            self._stub.Notify(pb.NotifyRequest(run_id=self.id, job=job, notices=notices))


def _without_notes(
    responses: Iterable[pb.RunResponse], on_note: Callable[[str], object]
) -> Iterator[pb.RunResponse]:
    for response in responses:
        if response.note:
            on_note(response.note)
        else:
            yield response


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise wire.translate(error, "the intermediary") from None
