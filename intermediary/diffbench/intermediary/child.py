"""The main program of each service that the launcher starts.

Its standard input is a lifeline: the pipe closes however the launcher ends, `kill -9` included,
and the service then stops and removes the bench's folder. It answers on standard output with one
line of JSON, once it is ready or has failed.
"""

import gc
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from diffbench.intermediary.hosting import Bridging, host_eval, host_tool
from diffbench.sdk.errors import BadInput, BenchFailure

_OBJECTS_BETWEEN_COLLECTIONS = 20_000


@contextmanager
def _services(order: dict[str, Any]) -> Iterator[list[str]]:
    with ExitStack() as stack:
        yield [
            stack.enter_context(_service(order, name, address))
            for name, address in order["addresses"].items()
        ]


def _service(order: dict[str, Any], name: str, address: str) -> AbstractContextManager[str]:
    if order["kind"] != "intermediary":
        host = host_tool if order["kind"] == "tool" else host_eval
        return host(name, address, Bridging(**order["bridging"]))
    from diffbench.intermediary.registry import Registry
    from diffbench.intermediary.service import serve_intermediary

    registry = Registry(order["evals"], order["tools"])
    return serve_intermediary(registry, order["database"], address, order["dashboard"])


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
            with _services(json.loads(order)) as addresses:
                # The collector would otherwise walk every imported module, many times a second.
                gc.freeze()
                gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
                answer(addresses=addresses)
                sys.stdin.read()
    except (BadInput, BenchFailure) as error:
        answer(error=str(error), bad_input=isinstance(error, BadInput))
        sys.stdin.read()
    shutil.rmtree(folder, ignore_errors=True)
    # A thread that is stuck inside a tool must not keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    _main()
