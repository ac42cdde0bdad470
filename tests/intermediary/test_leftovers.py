"""What a service still holds after its runs, counted in objects."""

import gc
import queue
import threading
import time
from collections import Counter
from types import SimpleNamespace

from diffbench.evals.autodiff.hello import Hello
from diffbench.intermediary.replica import Replica
from diffbench.intermediary.run import Run
from diffbench.sdk import eval_service
from diffbench.sdk.client import Client
from diffbench.sdk.session import Session
from intermediary.rig import Squarer, ending, eval_of


def test_finished_runs_are_freed_without_waiting_for_the_collector(start, stack):
    client = start(Hello, Squarer())
    # As in a service, which has frozen its imports, and seldom collects.
    gc.freeze()
    gc.disable()
    stack.callback(gc.unfreeze)
    stack.callback(gc.enable)
    for _ in range(12):
        assert ending(client.run("e", ["t"])) == ("success", "")
    left = Counter(map(type, gc.get_objects()))
    # A run frees those before it, whose threads may be slow to end.
    assert all(left[kind] <= 3 for kind in (Run, Replica, Session))
    assert left[threading.Thread] < 12


def test_an_eval_collects_nothing_once_its_run_has_lost_its_turn(start, monkeypatch):
    threads, collections, may_end = queue.SimpleQueue(), [], threading.Event()
    monkeypatch.setattr(eval_service, "heap", SimpleNamespace(tidy=lambda: collections.append(1)))

    def body(session):
        threads.put(threading.current_thread())
        may_end.wait(30)

    client = start(eval_of(body), Squarer())
    with Client(client.address) as leaving:
        run = leaving.run("e", ["t"])
        assert next(iter(run)).HasField("started")
        late = threads.get(timeout=30)
    while not client.runs()[0].outcome:
        time.sleep(0.01)
    # A later run, whose end is the only one to collect.
    later = client.run("e", ["t"])
    threads.get(timeout=30)
    may_end.set()
    assert ending(later) == ("success", "")
    late.join()
    assert collections == [1]
