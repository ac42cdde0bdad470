"""What the client and the workers of a campaign tell each other, through the scheduler."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from distributed import Client

from diffbench.v1.intermediary_pb2 import RunStarted

# Workers publish here. All campaigns share it, since a scheduler never forgets a topic.
TOPIC = "diffbench"
TICK_SECONDS = 0.5
# The scheduler holds this many of the first batches of lessons, which are about the commonest bugs,
# and as many of the latest.
_BATCHES_KEPT = 1024

# The job that learned it, and its notice, serialized.
Lesson = tuple[str, bytes]


@dataclass(frozen=True)
class Plan:
    # Also names the Dask resource that a worker is given once it is admitted.
    id: str
    eval: str
    tools: Sequence[str]
    options: Mapping[str, object]
    timeout_seconds: float


class Bulletin(NamedTuple):
    # Changes for as long as the client lives.
    tick: int
    stopping: bool
    batches: int


class Board:
    """The client writes, and each worker reads at its own pace, however late it has joined."""

    def __init__(self, client: Client, plan: Plan) -> None:
        self._client = client
        self._id = plan.id

    def post(self, bulletin: Bulletin) -> None:
        self._client.set_metadata([self._id, "bulletin"], tuple(bulletin))

    def bulletin(self) -> Bulletin | None:
        """None once the campaign is over."""
        fields = self._client.get_metadata([self._id, "bulletin"], None)
        return Bulletin(*fields) if fields else None

    def post_lessons(self, batch: int, lessons: Sequence[Lesson]) -> None:
        self._client.set_metadata([self._id, _slot(batch)], lessons)

    def lessons(self, batches: range) -> Iterator[Lesson]:
        for batch in batches:
            if not _BATCHES_KEPT <= batch < batches.stop - _BATCHES_KEPT:
                yield from self._client.get_metadata([self._id, _slot(batch)], ())

    def clear(self) -> None:
        self._client.set_metadata([self._id], {})


def builds(started: RunStarted) -> str:
    """Findings belong in one run only if they come from workers that agree on this."""
    return " and ".join(f"{tool.label} {tool.description.version}" for tool in started.tools)


def _slot(batch: int) -> str:
    return str(batch if batch < _BATCHES_KEPT else _BATCHES_KEPT + batch % _BATCHES_KEPT)
