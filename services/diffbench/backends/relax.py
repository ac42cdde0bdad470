"""Apache TVM, through its Relax importer and virtual machine."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from diffbench.backends import origins
from diffbench.backends.compiler import (
    DISABLE,
    PLAIN_REFUSALS,
    Compiler,
    Derivative,
    Runner,
    Setting,
    Settings,
    disabled_passes,
)
from diffbench.sdk.errors import BadInput, first_line

if TYPE_CHECKING:
    from diffbench.backends.job import Job

# Optimizations that no later pass depends on. The first two run only with fuse=on.
_PASSES = (
    "FoldConstant",
    "FuseOps",
    "RewriteDataflowReshape",
    "StaticPlanBlockMemory",
    "KillAfterLastUse",
    "s_tir.CompactBufferAllocation",
    "tirx.NarrowDataType",
    "s_tir.LoopPartition",
    "tirx.StorageRewrite",
    "s_tir.HoistIfThenElse",
    "tirx.UnrollLoop",
    "s_tir.RenormalizeSplitPattern",
    "tirx.RemoveNoOp",
    "s_tir.RewriteUnsafeSelect",
    "tirx.CommonSubexprElim",
)

_REFUSALS = (
    *PLAIN_REFUSALS,
    r"^(?:OpNotImplemented|NotImplementedError)\b",
    # A value that ONNX lets a model compute, and TVM needs as it imports.
    r"(?i:only constant)|must be a constant|cannot handle ShapeExpr",
    r"requires (?:a statically (?:known|typed)|known input rank)",
    r"cannot be proven to be 1 at import time|Cannot broadcast symbolic dimension",
    # A type that an operator does not take.
    r"unknown dtype `(?:object|complex\d+)`|datatype should be one of|only applies to float",
    r"requires the input \w+ to have \w+ dtype|BatchNormalization requires .* the same dtype",
    r"sorted must be 1",
    r"is deprecated",
    # What the Gradient pass has no rule for, or says that it does not take.
    r"Attribute FPrimalGradient has not been registered",
    r"Check failed: \(var_binding\)",
    # Legalization passes over a dilated pool, saying in its log that it is not supported.
    r"Offending call:\s+R\.grad\.\w+_pool2d_backward",
)

_SCREENING = {"mode": "screen"}

_TARGETS = {
    "cpu": 'Target("llvm")',
    "cpu-native": 'Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})',
    "cuda": "Target.from_device(device)",
}

_REPRODUCER = """\
import sys

if __name__ == "__main__":
    sys.modules["torch"] = None  # TVM would spend seconds on importing it.

import numpy as np
import tvm
from onnx.helper import tensor_dtype_to_np_dtype
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx


def to_numpy(value, output):
    if hasattr(value, "numpy"):
        return value.numpy()
    if isinstance(value, tuple):  # a shape
        return np.array(value, np.int64)
    if isinstance(value, (int, float)):
        return np.array(value, tensor_dtype_to_np_dtype(output.type.tensor_type.elem_type))
    return [to_numpy(item, output) for item in value]


def call(mod, function, arguments):
    device = tvm.{device}()
    target = tvm.target.{target}
    {context}executable = tvm.compile(mod, target=target{pipeline})
    vm = relax.VirtualMachine(executable, device)
    return vm[function](*[tvm.runtime.tensor(argument, device) for argument in arguments])


def run(model, feeds):
    names = [value.name for value in model.graph.input if value.name in feeds]
    result = call(from_onnx(model), "main", [feeds[name] for name in names])
    results = result if len(model.graph.output) > 1 else [result]
    return [to_numpy(value, output) for value, output in zip(results, model.graph.output)]


{adjoint}

def gradient(model, inputs, cotangents, wrt):
    names = [value.name for value in model.graph.input if value.name in inputs]
    mod = from_onnx(model, {{name: list(inputs[name].shape) for name in names}})
    mod, _ = with_loss(mod, model, list(cotangents))
    arguments = [inputs[name] for name in names] + list(cotangents.values())
    _, gradients = call(adjoint(mod, model, names, wrt), "loss_adjoint", arguments)
    return [gradient.numpy() for gradient in gradients]
"""


class Tvm(Compiler):
    name = "tvm"
    id = "a81b8320-48a9-442a-ab02-2971120c8765"
    packages = ("tvm",)
    environment: ClassVar[Settings] = {
        "TVM_NUM_THREADS": "1",
        # Where PyTorch is installed, importing TVM would otherwise compile an extension for it.
        "TVM_FFI_DISABLE_TORCH_C_DLPACK": "1",
    }
    settings = (
        Setting("fuse", "Use the target's pipeline, which fuses operators.", ("off", "on"), "off"),
        Setting("mode", "Compile as users do, or quickly.", ("stock", "screen"), "stock"),
        DISABLE,
    )
    passes = _PASSES
    plainest: ClassVar[Settings] = {"fuse": "off"}
    refusals = _REFUSALS

    _can_screen = False

    def alternatives(self, settings: Settings) -> list[Settings]:
        # On a GPU, the stock pipeline is the one that fuses.
        if self.device == "cuda":
            return []
        return [{"fuse": "off" if settings["fuse"] == "on" else "on"}]

    def reproducer(self, settings: Settings) -> str:
        """Screening is our own code, so its reproducer is that of the stock settings."""
        disabled = disabled_passes(settings)
        context = f"with tvm.transform.PassContext(disabled_pass={disabled}):\n        "
        pipeline = ", relax_pipeline=relax.get_default_pipeline(target)"
        adjoint = Path(__file__).with_name("tvm_adjoint.py").read_text().split('"""\n\n', 1)[1]
        return _REPRODUCER.format(
            adjoint=adjoint,
            device="cuda" if self.device == "cuda" else "cpu",
            target=_TARGETS[self.device],
            context=context if disabled else "",
            pipeline=pipeline if settings["fuse"] == "on" else "",
        )

    def load(self) -> str:
        # TVM imports these if it can. PyTorch alone takes longer than all of TVM.
        unused = ["torch"] if self.device == "cuda" else ["torch", "cuda"]
        sys.modules.update(dict.fromkeys(unused))  # type: ignore[arg-type]
        import tvm.relax.frontend.onnx

        return str(tvm.__version__)

    def warm_up(self) -> None:
        if self.device == "cuda":
            return
        self._adds_up("stock")
        # Screening leans on TVM's private names, so any other release may break it in any way.
        self._can_screen = True
        with suppress(Exception):
            if self._adds_up("screen"):
                return
        self._can_screen = False

    def screening(self) -> Settings:
        return _SCREENING if self._can_screen else {}

    def has_cuda(self) -> bool:
        import tvm

        return bool(tvm.cuda().exist)

    def build(self, job: Job) -> Runner:
        device = self._device()
        machine = self._compile(job, self._import(job), "compile")

        def run(feeds: dict[str, Any]) -> list[Any]:
            arguments = [_to_tensor(name, value, device) for name, value in feeds.items()]
            with job.stage("run"):
                result = machine["main"](*arguments)
                device.sync()
            declared = job.model.graph.output
            results = result if len(declared) > 1 else [result]
            return [_to_numpy(*pair) for pair in zip(results, declared, strict=True)]

        return run

    def gradient(self, job: Job, wrt: list[str], of: list[str]) -> Derivative:
        from diffbench.backends import tvm_adjoint
        from diffbench.backends.job import Unsupported

        assert job.feeds is not None
        device = self._device()
        # Several of TVM's rules need static shapes.
        shapes = {name: list(getattr(feed, "shape", ())) for name, feed in job.feeds.items()}
        mod = self._import(job, shapes)
        try:
            mod, parameters = tvm_adjoint.with_loss(mod, job.model, of)
        except Exception as error:
            # The loss is our own code, so TVM is not to blame where it cannot be built.
            message = f"diffbench cannot build a loss: {first_line(error)}"
            raise Unsupported(message, "differentiate") from None
        with job.stage("differentiate"):
            mod = tvm_adjoint.adjoint(mod, job.model, list(shapes), wrt)
        machine = self._compile(job, mod, "differentiate")

        def pull_back(feeds: dict[str, Any], cotangents: dict[str, Any]) -> list[Any]:
            for name, cotangent in cotangents.items():
                _check_fits(name, parameters[name].ty, cotangent)
            pairs = [*feeds.items(), *cotangents.items()]
            arguments = [_to_tensor(name, value, device) for name, value in pairs]
            with job.stage("gradient"):
                _, gradients = machine["loss_adjoint"](*arguments)
                device.sync()
            return [_to_numpy(gradient, None) for gradient in gradients]

        return pull_back

    def origin(self, error: BaseException) -> str:
        # TVM adds its C++ frames to the traceback. Those of its FFI say less than their caller.
        code = next(origins.frames(error)).f_code
        is_cpp = code.co_filename.endswith((".cc", ".h")) and "/ffi/" not in code.co_filename
        return origins.of_cpp(code.co_filename, code.co_name) if is_cpp else ""

    def node(self, error: BaseException, job: Job) -> str:
        from diffbench.backends.job import node_label

        for frame in origins.frames(error):
            if frame.f_code.co_name == "_construct_nodes" and "node" in frame.f_locals:
                return node_label(frame.f_locals["node"])
        return ""

    def _target(self) -> Any:
        import tvm

        if self.device == "cuda":
            return tvm.target.Target.from_device(tvm.cuda())
        if self.device == "cpu":
            return tvm.target.Target("llvm")
        return tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})

    def _device(self) -> Any:
        import tvm

        return tvm.cuda() if self.device == "cuda" else tvm.cpu()

    def _import(self, job: Job, shapes: dict[str, list[int]] | None = None) -> Any:
        from tvm.relax.frontend.onnx import from_onnx

        load = self._screener().load if job.settings["mode"] == "screen" else from_onnx
        job.inline_external_data()
        with job.stage("import"):
            return load(job.model, shapes)

    def _compile(self, job: Job, mod: Any, stage: str) -> Any:
        import tvm
        from tvm import relax

        target, device, is_fused = self._target(), self._device(), job.settings["fuse"] == "on"
        screener = self._screener() if job.settings["mode"] == "screen" else None
        with _pass_context(job), job.stage(stage):
            if screener:
                return screener.build(screener.fuse(mod, target) if is_fused else mod, target)
            pipeline = relax.get_default_pipeline(target) if is_fused else "default"
            executable = tvm.compile(mod, target=target, relax_pipeline=pipeline)
            return relax.VirtualMachine(executable, device)

    def _screener(self) -> Any:
        if not self._can_screen:
            raise BadInput(f"mode=screen does not work with this release of tvm on {self.device}")
        from diffbench.backends import tvm_screening

        return tvm_screening

    def _adds_up(self, mode: str) -> bool:
        import numpy as np

        from diffbench.backends.job import Job

        run = self.build(Job.sample({"mode": mode, "fuse": "off"}))
        return bool(run({"x": np.array([1, 2], np.float32)})[0].tolist() == [2, 4])


def _pass_context(job: Job) -> Any:
    import tvm

    return tvm.transform.PassContext(disabled_pass=disabled_passes(job.settings))


def _check_fits(name: str, inferred: Any, cotangent: Any) -> None:
    """An output of the wrong shape or type is a bug of the forward pass, and is found there."""
    from diffbench.backends.job import Unsupported

    if [*inferred.shape] != [*cotangent.shape] or inferred.dtype != cotangent.dtype.name:
        message = f"TVM makes {name!r} a {inferred}, which its cotangent does not fit"
        raise Unsupported(message, "gradient")


def _to_tensor(name: str, value: Any, device: Any) -> Any:
    import numpy as np
    import tvm

    from diffbench.backends.job import Unsupported

    if not isinstance(value, np.ndarray):
        raise Unsupported(f"input {name!r} is not a tensor")
    try:
        # Older releases have only the second.
        make = getattr(tvm.runtime, "tensor", None) or tvm.nd.array
        return make(value, device)
    except Exception:
        raise Unsupported(f"the Python API cannot take a tensor of {value.dtype}") from None


def _to_numpy(value: Any, output: Any) -> Any:
    import numpy as np
    from onnx.helper import tensor_dtype_to_np_dtype

    from diffbench.backends.job import StageFailed, Unsupported

    declared = output.type.tensor_type.elem_type if output else 0
    if hasattr(value, "numpy"):
        try:
            array = value.numpy()
        except Exception as error:
            # A kernel that writes past its buffer can overwrite a tensor's own type or strides.
            if declared and tensor_dtype_to_np_dtype(declared).isbuiltin == 1:
                raise StageFailed("run", error) from None
            raise Unsupported(f"the Python API cannot return a tensor: {error}") from None
        if array.dtype == np.int8 and value.dtype == "int4":
            raise Unsupported("the Python API returns a tensor of int4 as int8, without its signs")
        return array
    if type(value).__name__ in ("Shape", "ShapeTuple"):
        return np.array(list(value), np.int64)
    if isinstance(value, int | float) and declared:
        # A scalar comes back as a Python number, which has lost its width.
        return np.array(value).astype(tensor_dtype_to_np_dtype(declared))
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_to_numpy(item, output) for item in value]
    return value
