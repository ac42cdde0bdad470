"""Apache TVM, through its Relax importer and virtual machine."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

from diffbench.backends import origins
from diffbench.backends.compiler import (
    DISABLE,
    PLAIN_REFUSALS,
    Compiler,
    Runner,
    Setting,
    Settings,
    disabled_passes,
)
from diffbench.sdk.errors import BadInput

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
    r"unknown dtype `object`|datatype should be one of|only applies to float",
    r"requires the input \w+ to have \w+ dtype|BatchNormalization requires .* the same dtype",
    r"sorted must be 1",
    r"is deprecated",
)

_SCREENING = {"mode": "screen"}

_TARGETS = {
    "cpu": 'Target("llvm")',
    "cpu-native": 'Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})',
    "cuda": "Target.from_device(device)",
}

_REPRODUCER = """\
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


def run(model, feeds):
    device = tvm.{device}()
    target = tvm.target.{target}
    mod = from_onnx(model)
    {context}executable = tvm.compile(mod, target=target{pipeline})
    vm = relax.VirtualMachine(executable, device)
    names = [value.name for value in model.graph.input if value.name in feeds]
    result = vm["main"](*[tvm.runtime.tensor(feeds[name], device) for name in names])
    results = result if len(model.graph.output) > 1 else [result]
    return [to_numpy(value, output) for value, output in zip(results, model.graph.output)]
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
        return _REPRODUCER.format(
            device="cuda" if self.device == "cuda" else "cpu",
            target=_TARGETS[self.device],
            context=context if disabled else "",
            pipeline=pipeline if settings["fuse"] == "on" else "",
        )

    def load(self) -> str:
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
        import tvm

        device = tvm.cuda() if self.device == "cuda" else tvm.cpu()
        job.inline_external_data()
        is_screening = job.settings["mode"] == "screen"
        machine = self._screen(job) if is_screening else self._compile(job, device)

        def run(feeds: dict[str, Any]) -> list[Any]:
            arguments = [_to_tensor(name, value, device) for name, value in feeds.items()]
            with job.stage("run"):
                result = machine["main"](*arguments)
                device.sync()
            declared = job.model.graph.output
            results = result if len(declared) > 1 else [result]
            return [_to_numpy(*pair) for pair in zip(results, declared, strict=True)]

        return run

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

    def _compile(self, job: Job, device: Any) -> Any:
        import tvm
        from tvm import relax
        from tvm.relax.frontend.onnx import from_onnx

        target = self._target()
        with job.stage("import"):
            mod = from_onnx(job.model)
        with _pass_context(job), job.stage("compile"):
            is_fused = job.settings["fuse"] == "on"
            pipeline = relax.get_default_pipeline(target) if is_fused else "default"
            executable = tvm.compile(mod, target=target, relax_pipeline=pipeline)
            return relax.VirtualMachine(executable, device)

    def _screen(self, job: Job) -> Any:
        if not self._can_screen:
            raise BadInput(f"mode=screen does not work with this release of tvm on {self.device}")
        from diffbench.backends import tvm_screening

        target = self._target()
        with job.stage("import"):
            mod = tvm_screening.load(job.model)
        with _pass_context(job), job.stage("compile"):
            if job.settings["fuse"] == "on":
                mod = tvm_screening.fuse(mod, target)
            return tvm_screening.build(mod, target)

    def _adds_up(self, mode: str) -> bool:
        import numpy as np

        from diffbench.backends.job import Job

        run = self.build(Job.sample({"mode": mode, "fuse": "off"}))
        return bool(run({"x": np.array([1, 2], np.float32)})[0].tolist() == [2, 4])


def _pass_context(job: Job) -> Any:
    import tvm

    return tvm.transform.PassContext(disabled_pass=disabled_passes(job.settings))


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

    from diffbench.backends.job import Unsupported

    if hasattr(value, "numpy"):
        try:
            return value.numpy()
        except Exception:
            raise Unsupported(f"the Python API cannot return a tensor of {value.dtype}") from None
    if type(value).__name__ in ("Shape", "ShapeTuple"):
        return np.array(list(value), np.int64)
    if isinstance(value, int | float) and (declared := output.type.tensor_type.elem_type):
        # A scalar comes back as a Python number, which has lost its width.
        return np.array(value).astype(tensor_dtype_to_np_dtype(declared))
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_to_numpy(item, output) for item in value]
    return value
