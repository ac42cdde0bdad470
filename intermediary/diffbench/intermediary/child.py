"""The main program of each service that the launcher starts.

Its standard input is a lifeline: the pipe closes however the launcher ends, `kill -9` included,
and the service then stops and removes the bench's folder. The intermediary holds the others'
lifelines too, so that it never sees a tool stop during a run. A service answers on standard output
with one line of JSON, once it is ready or has failed.
"""

import json
import os
import shutil
import sys
from contextlib import AbstractContextManager, suppress
from typing import Any

from diffbench.intermediary import hosting
from diffbench.sdk.errors import BadInput, BenchFailure


def _service(order: dict[str, Any]) -> AbstractContextManager[str]:
    names, address = order["names"], order["address"]
    if order["kind"] == "intermediary":
        known = hosting.Addresses(**order["known"])
        return hosting.host_intermediary(
            known, order["database"], address, order["dashboard"], order["lifelines"]
        )
    if len(names) > 1:
        return hosting.host_evals(names, address)
    host = hosting.host_tool if order["kind"] == "tool" else hosting.host_eval
    return host(names[0], address, hosting.Bridging(**order["bridging"]))


def _main() -> None:
    folder = sys.argv[2]
    # Whatever a tool prints must not be taken for the answer, nor reach the user's standard output.
    answers = os.dup(1)
    os.dup2(2, 1)

    def answer(**fields: object) -> None:
        with suppress(BrokenPipeError):
            os.write(answers, json.dumps(fields).encode() + b"\n")

    try:
        if order := sys.stdin.readline():
            with _service(json.loads(order)) as address:
                hosting.calm_collector()
                answer(address=address)
                sys.stdin.read()
    except (BadInput, BenchFailure) as error:
        answer(error=str(error), bad_input=isinstance(error, BadInput))
        sys.stdin.read()
    shutil.rmtree(folder, ignore_errors=True)
    # A thread that is stuck inside a tool must not keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    _main()
