import json
import os
import subprocess
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# As in a service. With every core taken, a pool's threads spin: small products take far longer.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import onnx
import pytest
from hypothesis import HealthCheck, settings

import planted
from diffbench.intermediary.hosting import calm_collector
from diffbench.intermediary.launcher import local_bench

# Property tests draw the same examples on every run, however busy the machine is.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    calm_collector()


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """No test touches the user's own store, and every service can find the tool `planted`."""
    folder = tmp_path_factory.mktemp("environment")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIFFBENCH_DB", str(folder / "store.db"))
        for name, value in planted.install(folder / "site").items():
            patch.setenv(name, value)
        patch.syspath_prepend(folder / "site")
        yield


@pytest.fixture(scope="session")
def bench(_private_environment):
    """One local bench for all tests that need no other, since TVM takes seconds to start."""
    evals = ["check", "conformance", "fuzz", "fuzz", "hello", "latency", "reduce", "saddle"]
    tools = ["tvm", "onnxruntime", "onnx-reference", "planted", "manual"]
    with local_bench(evals, tools) as client:
        yield client


def _with_flags(arguments, flags):
    """What follows `--` is an eval's."""
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    return [*map(str, (*arguments[:cut], *flags, *arguments[cut:]))]


class Cli:
    """The real command, run in a folder of its own."""

    def __init__(self, folder, *shared):
        self.folder = folder
        self._shared = shared

    def command(self, *arguments):
        program = Path(sys.executable).with_name("diffbench")
        return [program, *_with_flags(arguments, self._shared)]

    def __call__(self, *arguments, **variables):
        return subprocess.run(
            self.command(*arguments),
            cwd=self.folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def json(self, *arguments, status, **variables):
        done = self(*_with_flags(arguments, ["--json"]), **variables)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    def refusal(self, *arguments, status=2):
        """The one line with which the command gives up."""
        done = self(*arguments)
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        (line,) = done.stderr.splitlines()
        return line


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)


@pytest.fixture
def remote(tmp_path, bench):
    """The command, on the shared bench."""
    return Cli(tmp_path, "--remote", bench.address)


@pytest.fixture
def write_model(tmp_path):
    """Saves a graph, given in ONNX's text syntax."""

    def write(text, name="model.onnx", opset=18):
        header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(onnx.parser.parse_model(f"{header} {text}"), path)
        return path

    return write
