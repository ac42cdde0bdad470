"""Which of a scheduler's workers may take part in a campaign."""

import importlib.metadata
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from distributed import Client

from diffbench.cli.cluster import station
from diffbench.cli.cluster.board import Plan, builds
from diffbench.cli.output import note
from diffbench.sdk.errors import BadInput, first_line
from diffbench.v1.intermediary_pb2 import RunStarted


class Roster:
    def __init__(self, client: Client, plan: Plan, on_answer: Callable[[], None]) -> None:
        # That of the first worker to be ready, whose tools the others must match.
        self.started: RunStarted | None = None
        # The jobs of each admitted worker, by its address.
        self.jobs: dict[str, int] = {}
        # Of all the workers that are not refused.
        self.threads = 0
        self._client = client
        self._plan = plan
        self._on_answer = on_answer
        self._choosing = threading.Lock()
        self._candidates: dict[str, Future[None]] = {}
        self._refused: dict[str, str] = {}

    def update(self) -> None:
        """Raises BadInput if every worker is refused before any was fit."""
        # Taken first: whoever was admitted by now is so in the scheduler's answer, or has gone.
        answered = {address: f for address, f in self._candidates.items() if f.done()}
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        self.jobs = {
            address: int(jobs)
            for address, worker in workers.items()
            if (jobs := worker["resources"].get(self._plan.id))
        }
        self._refused = {key: why for key, why in self._refused.items() if key in workers}
        for address, answer in answered.items():
            del self._candidates[address]
            if (error := answer.exception()) and address in workers:
                self._refused[address] = why = f"worker {address} is refused: {first_line(error)}"
                if not self.started and len(self._refused) == len(workers):
                    raise BadInput(why)
                note(f"The {why}")
        for address in workers.keys() - {*self.jobs, *self._candidates, *self._refused}:
            self._candidates[address] = answer = Future()
            threading.Thread(target=self._consider, args=[address, answer], daemon=True).start()
        self.threads = sum(w["nthreads"] for key, w in workers.items() if key not in self._refused)

    def _consider(self, address: str, answer: Future[None]) -> None:
        try:
            self._admit(address)
            answer.set_result(None)
        except Exception as error:
            answer.set_exception(error)
        self._on_answer()

    def _admit(self, address: str) -> None:
        def ask(function: Callable[..., object], argument: object) -> Any:
            return self._client.run(function, argument, workers=[address])[address]

        # A function of the standard library, since the worker may be unable to load one of ours.
        version = importlib.metadata.version
        if (theirs := ask(version, "diffbench")) != version("diffbench"):
            raise BadInput(f"it has diffbench {theirs}, and this is {version('diffbench')}")
        started = RunStarted.FromString(ask(station.prepare, self._plan))
        with self._choosing:
            self.started = self.started or started
        if builds(started) != builds(self.started):
            raise BadInput(f"it has {builds(started)}, and the campaign {builds(self.started)}")
        ask(station.admit, self._plan)
