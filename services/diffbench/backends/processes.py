"""The service's hold on a zygote. It imports little, so that the zygote starts early."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from diffbench.backends.compiler import Compiler
from diffbench.sdk.devices import DEFAULT_DEVICE, DEVICE_IDS
from diffbench.sdk.environment import for_tools
from diffbench.sdk.errors import BadInput

# Campaigns get their parallelism from workers, and a thread pool would not survive the fork.
THREADS = 1
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

# A debug build of a compiler on a cold network disk takes minutes to import.
START_SECONDS = 300
_TAIL_BYTES = 16000

# Makes this one package importable, and neither the working directory nor our site-packages.
_BOOTSTRAP = """\
import sys
sys.path[:] = filter(None, sys.path)
if sys.version_info < (3, 10):
    sys.exit("workers need Python 3.10 or newer")
package = sys.modules["diffbench"] = type(sys)("diffbench")
package.__path__ = [sys.argv[1]]
from diffbench.backends.zygote import main
main(*sys.argv[2:])
"""


class ZygoteGone(Exception):
    pass


class Zygote:
    def __init__(self, compiler: Compiler, python: str) -> None:
        self.compiler = compiler
        self.python = python
        self._lock = threading.Lock()
        self._log = open_log()
        self._control, theirs = socket.socketpair()
        self._control.settimeout(START_SECONDS)
        module = type(compiler).__module__
        arguments = [
            Path(__file__).parents[1],
            theirs.fileno(),
            _import_root(module),
            module,
            type(compiler).__name__,
            compiler.device,
        ]
        threads = dict.fromkeys(_THREAD_VARIABLES, str(THREADS))
        with theirs:
            self._process = subprocess.Popen(
                [python, "-c", _BOOTSTRAP, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                env={**for_tools(os.environ), **threads, **compiler.environment},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @classmethod
    def launch(cls, compiler_type: type[Compiler], options: Mapping[str, str]) -> Self:
        name = compiler_type.name
        if unknown := options.keys() - {"device", "python"}:
            raise BadInput(f"{name} does not take {min(unknown)}")
        device = options.get("device", DEFAULT_DEVICE)
        if device not in DEVICE_IDS:
            raise BadInput(f"unknown device {device!r}; the devices are {', '.join(DEVICE_IDS)}")
        given = options.get("python", sys.executable)
        if not (python := shutil.which(os.path.expanduser(given))):  # noqa: PTH111  (keeps "./")
            raise BadInput(f"{name}: python={given} is not an executable file")
        try:
            return cls(compiler_type(device), python)
        except OSError as error:
            raise BadInput(f"{name}: cannot run python={given}: {error.strerror}") from None

    def greeting(self) -> dict[str, Any]:
        """Waits until the compiler is loaded, and returns its version and screening overlay."""
        try:
            return dict(self._receive())
        except (EOFError, OSError):
            lines = tail(self._log).splitlines()
            self.close()
        compiler = self.compiler
        cause = lines[-1] if lines else "it did not answer as a Python interpreter would"
        if self.python != sys.executable:
            raise BadInput(f"cannot start {compiler.name} under {self.python}: {cause}")
        if compiler.extra and f"No module named '{compiler.packages[0]}'" in cause:
            raise BadInput(
                f"{compiler.name} is not installed: pip install 'diffbench[{compiler.extra}]'"
            )
        raise BadInput(f"cannot start {compiler.name}: {cause}")

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def fork(self, descriptors: Sequence[int]) -> int:
        """Starts a worker on its socket, log and stage file, and returns its process ID."""
        return self._ask(b"fork", descriptors)

    def reap(self, pid: int) -> int:
        """Kills a worker if it still lives, and returns its exit status: -N for signal N."""
        return self._ask(b"%d" % pid, ())

    def close(self) -> None:
        with self._lock:
            if self._log.closed:
                return
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._control.close()
            self._log.close()

    def _ask(self, request: bytes, descriptors: Sequence[int]) -> int:
        try:
            with self._lock:
                socket.send_fds(self._control, [request], descriptors)
                return int(self._receive())
        except (EOFError, OSError):
            self.close()
            raise ZygoteGone from None

    def _receive(self) -> Any:
        from diffbench.backends import channel  # It imports NumPy.

        return channel.receive(self._control)


def _import_root(module: str) -> Path:
    """The folder that holds a module's top-level package."""
    file = Path(sys.modules[module].__file__ or "").absolute()
    return file.parents[module.count(".") + (file.stem == "__init__")]


def open_log() -> IO[bytes]:
    """A file with no name, so that nothing is left behind. A full pipe would block its writer."""
    return tempfile.TemporaryFile("a+b", buffering=0)


def tail(log: IO[bytes]) -> str:
    start = max(0, os.fstat(log.fileno()).st_size - _TAIL_BYTES)
    return os.pread(log.fileno(), _TAIL_BYTES, start).decode(errors="replace").strip()
