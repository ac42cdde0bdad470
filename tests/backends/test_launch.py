import ast
import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

import diffbench.backends
from diffbench.backends.ort import OnnxRuntime
from diffbench.backends.ov import OpenVino
from diffbench.backends.relax import Tvm
from diffbench.sdk.errors import BadInput

NEG = "g (float[1] x) => (float[1] y) { y = Neg(x) }"
X = {"x": np.ones(1, np.float32)}


def refusal(backend, **options):
    with pytest.raises(BadInput) as caught:
        backend.open(options).close()
    return str(caught.value)


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """An interpreter with nothing installed, and its site-packages."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path / "bare", symlinks=True)
    (packages,) = tmp_path.glob("bare/lib/*/site-packages")
    return str(tmp_path / "bare/bin/python"), packages


def install(packages, *prefixes):
    for path in Path(sysconfig.get_path("platlib")).iterdir():
        if path.name.startswith(prefixes):
            (packages / path.name).symlink_to(path)


def test_a_missing_device_is_an_error():
    import onnxruntime

    assert refusal(OnnxRuntime, device="tpu").startswith("unknown device 'tpu'")
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this build of ONNX Runtime may find a GPU")
    assert refusal(OnnxRuntime, device="cuda").endswith("finds no CUDA device")


def test_a_bad_interpreter_is_an_error(tmp_path):
    assert refusal(Tvm, python="/no/python") == "tvm: python=/no/python is not an executable file"
    script = tmp_path / "script"
    script.touch(0o700)
    assert refusal(Tvm, python=str(script)) == f"tvm: cannot run python={script}: Exec format error"
    script.write_text("#!/bin/sh\n")
    assert refusal(Tvm, python=str(script)).endswith("did not answer as a Python interpreter would")


def test_another_interpreter_does_not_see_our_packages(bare):
    python, _ = bare
    assert refusal(Tvm, python=python) == (
        f"cannot start tvm under {python}: ModuleNotFoundError: No module named 'tvm'"
    )


def test_a_missing_extra_names_its_install_command(bare, monkeypatch):
    monkeypatch.setattr(sys, "executable", bare[0])
    assert refusal(OpenVino) == "openvino is not installed: pip install 'diffbench[openvino]'"


def test_a_worker_needs_only_numpy_onnx_and_its_compiler(bare, serving):
    python, packages = bare
    install(packages, "numpy", "onnx", "google", "ml_dtypes", "typing_extensions")
    with serving("onnxruntime", python=python, device="cpu-native") as tool:
        assert tool.describe().device.name == "cpu-native"
        assert tool.outputs(NEG, X)[0].tolist() == [-1]


def test_tvm_offers_no_screening_where_it_breaks(bare, serving):
    python, packages = bare
    (packages / "all.pth").write_text(
        f"{sysconfig.get_path('platlib')}\n"
        "import sys; sys.modules['diffbench.backends.tvm_screening'] = None\n"
    )
    with serving("tvm", python=python, device="cpu-native") as tool:
        assert not tool.describe().screening
        assert tool.outputs(NEG, X)[0].tolist() == [-1]


def test_workers_code_parses_as_python_3_10():
    for path in Path(diffbench.backends.__file__).parent.glob("*.py"):
        ast.parse(path.read_text(), path, feature_version=(3, 10))


def test_the_service_imports_no_compiler():
    script = """
import json, sys
from diffbench.backends import ort, ov, reference, relax, supervisor
print(json.dumps(list(sys.modules)))
"""
    modules = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert not {"onnx", "onnxruntime", "tvm", "openvino"}.intersection(modules)


@pytest.fixture
def spy(tmp_path, monkeypatch):
    """Puts a stand-in before a package, so that a failing test sends nothing."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return lambda package, source: (tmp_path / f"{package}.py").write_text(source)


def run_reproducer(backend):
    settings = {setting.name: setting.default for setting in backend.settings}
    source = backend("cpu").reproducer(settings)
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)


def test_onnxruntimes_telemetry_is_off_before_it_loads(spy, monkeypatch):
    monkeypatch.setitem(os.environ, "ORT_DISABLE_TELEMETRY", "0")
    spy("onnxruntime", "import os, sys; sys.exit('saw ' + os.environ['ORT_DISABLE_TELEMETRY'])")
    assert refusal(OnnxRuntime).endswith("saw 1")
    assert run_reproducer(OnnxRuntime).stderr == "saw 1\n"


def test_openvinos_telemetry_is_never_imported(spy, serving, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    spy("openvino_telemetry", "import os; os._exit(7)")
    assert subprocess.run([sys.executable, "-c", "import openvino"]).returncode == 7
    assert run_reproducer(OpenVino).returncode == 0
    with serving("openvino") as tool:
        assert tool.outputs(NEG, X)[0].tolist() == [-1]
    assert not list(home.iterdir())
