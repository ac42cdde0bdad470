"""What a run has for its client, and the client has yet to take."""

import asyncio

from diffbench.intermediary.patience import outage_seconds
from diffbench.sdk.errors import Outage
from diffbench.v1.intermediary_pb2 import Event

MAX_BACKLOG_BYTES = 64 << 20
# About what an empty message costs in memory.
_ITEM_BYTES = 1024
# Later totals replace earlier ones, so a client that is this far behind is spared them.
_MAX_PROGRESS_BACKLOG = 256


class Feed:
    """Its items are events, and notes for people."""

    def __init__(self) -> None:
        self._items: asyncio.Queue[tuple[Event | str | None, int]] = asyncio.Queue()
        self._bytes = 0
        self._taken = asyncio.Event()

    def __aiter__(self) -> "Feed":
        return self

    async def __anext__(self) -> Event | str:
        item, size = await self._items.get()
        self._bytes -= size
        self._taken.set()
        if item is None:
            raise StopAsyncIteration
        return item

    def put(self, event: Event) -> None:
        if self._items.qsize() < _MAX_PROGRESS_BACKLOG or not event.HasField("progress"):
            self._bytes += (size := _ITEM_BYTES + event.ByteSize())
            self._items.put_nowait((event, size))

    def note(self, text: str) -> None:
        self._items.put_nowait((text, 0))

    def close(self) -> None:
        self._items.put_nowait((None, 0))

    @property
    def is_full(self) -> bool:
        return self._bytes > MAX_BACKLOG_BYTES

    async def drain(self) -> None:
        """A slow client slows its run. One that has stopped must not keep others' runs waiting."""
        while self.is_full:
            self._taken.clear()
            try:
                async with asyncio.timeout(seconds := outage_seconds()):
                    await self._taken.wait()
            except TimeoutError:
                raise Outage(f"the client has read no event for {seconds:g} s") from None
