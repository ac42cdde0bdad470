"""A campaign that goes on elsewhere, and is stored here as its client tells of it."""

import asyncio
import uuid
from collections.abc import AsyncIterator

from diffbench.history.importing import check_start
from diffbench.intermediary.journal import Journal
from diffbench.intermediary.run import Bench
from diffbench.sdk.errors import BadInput, BenchFailure, Outage
from diffbench.sdk.verdicts import SEVERITY
from diffbench.v1.eval_pb2 import MODE_CAMPAIGN
from diffbench.v1.intermediary_pb2 import Event, RecordRunRequest, RunFinished
from diffbench.v1.result_pb2 import OUTCOME_ERROR, OUTCOME_INTERRUPT


class Recording:
    def __init__(self, bench: Bench, requests: AsyncIterator[RecordRunRequest]) -> None:
        self.id = uuid.uuid4().hex
        self.journal = Journal(bench.store, bench.store_thread)
        self._lull = bench.lull
        self._requests = aiter(requests)

    async def execute(self) -> None:
        first = await anext(self._requests, RecordRunRequest())
        started = first.event.started
        check_start(started)
        if started.mode != MODE_CAMPAIGN:
            raise BadInput("only a campaign can be recorded as it goes; import any other run")
        started.run_id = self.id
        await self.journal.start(started, first.options)
        ending, is_outage = RunFinished(outcome=OUTCOME_INTERRUPT), False
        try:
            ending = await self._follow({tool.label for tool in started.tools}) or ending
        except (BadInput, BenchFailure) as error:
            is_outage = isinstance(error, Outage)
            ending = RunFinished(outcome=OUTCOME_ERROR, message=str(error))
            raise
        finally:
            self.journal.note(ending.outcome)
            # The call may be cancelled at any time, and the outcome must be stored all the same.
            await asyncio.shield(self.journal.finish(ending.message, is_outage))

    async def _follow(self, labels: set[str]) -> RunFinished | None:
        async for request in self._requests:
            await self.journal.feed.drain()
            event = request.event
            match event.WhichOneof("kind"):
                case "finding" if event.finding.id and event.finding.tool in labels:
                    # The work is elsewhere, so a timed run need not wait for its end.
                    async with self._lull.turn():
                        await self.journal.finding(event.finding)
                case "progress":
                    self.journal.progress(0, dict(event.progress.counters))
                case "report":
                    await self.journal.add(Event(report=event.report))
                case "finished" if event.finished.outcome in SEVERITY:
                    return event.finished
                case _:
                    raise BadInput(
                        "a recorded run takes progress, reports, findings with an ID and one of "
                        "its tools, and an end with an outcome"
                    )
        return None
