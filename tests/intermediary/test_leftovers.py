"""What a service still holds after its runs, counted in objects."""

import gc
import threading
from collections import Counter

from diffbench.evals.autodiff.hello import Hello
from diffbench.intermediary.replica import Replica
from diffbench.intermediary.run import Run
from diffbench.sdk.session import Session
from intermediary.rig import Squarer, ending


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
