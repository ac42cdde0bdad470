"""The process that imports a compiler once, and forks a worker whenever the service asks.

It leads a process group, and takes the whole group with it when the service's end of the control
socket closes. It reaps a worker only when told to, so the service never holds a stale process ID.
"""

from __future__ import annotations

import gc
import importlib
import importlib.machinery
import importlib.util
import os
import resource
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from diffbench.backends.compiler import Compiler


def main(control_fd: str, root: str, module: str, class_name: str, device: str) -> None:
    """Exits with status 1 if the compiler cannot start. The last line of stderr then says why."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    control = socket.socket(fileno=int(control_fd))
    control.set_inheritable(False)
    # Imports make much that lives on and little garbage: collecting is a fifth of TVM's start.
    gc.disable()
    compiler = _compiler_type(root, module, class_name)(device)
    version = compiler.load()
    if device == "cuda" and _wait(_fork(compiler.has_cuda)) != 0:
        sys.exit(f"{compiler.name} {version} finds no CUDA device")
    # A build that cannot add two numbers should hear so as a verdict on each model.
    with suppress(Exception):
        compiler.warm_up()
    _serve(control, compiler, {"version": version, "screening": dict(compiler.screening())})


def _compiler_type(root: str, module: str, class_name: str) -> type[Compiler]:
    """Imports a backend from another package without exposing what is installed beside it."""
    package = module.partition(".")[0]
    if package not in sys.modules:
        spec = importlib.machinery.PathFinder.find_spec(package, [root])
        assert spec is not None and spec.loader is not None
        sys.modules[package] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[package])
    elif package == "diffbench":
        # In a checkout, the parts of this namespace package lie in several folders.
        sys.modules[package].__path__.append(f"{root}/{package}")
    compiler_type: type[Compiler] = getattr(importlib.import_module(module), class_name)
    return compiler_type


def _serve(control: socket.socket, compiler: Compiler, greeting: object) -> None:
    # These import NumPy and onnx. An interpreter that lacks the compiler too should name that.
    from diffbench.backends import channel, worker

    def work(descriptors: list[int]) -> None:
        control.close()
        worker.serve(compiler, *descriptors)

    # Keeps each worker's collector from copying the pages that it shares with us.
    gc.freeze()
    gc.enable()
    try:
        channel.send(control, greeting)
        while True:
            request, descriptors, _, _ = socket.recv_fds(control, 32, 3)
            if not request:
                break
            if descriptors:
                channel.send(control, _fork(partial(work, descriptors)))
                for descriptor in descriptors:
                    os.close(descriptor)
            else:
                os.kill(int(request), signal.SIGKILL)
                channel.send(control, _wait(int(request)))
    finally:
        os.killpg(0, signal.SIGKILL)


def _fork(task: Callable[[], object]) -> int:
    """The child exits with status 0 if `task` returns something true."""
    if pid := os.fork():
        return pid
    try:
        os._exit(0 if task() else 1)
    except BaseException:
        # Leaving this block would close the task's socket, and the service would kill us first.
        with suppress(BaseException):
            traceback.print_exc()
        os._exit(1)


def _wait(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
