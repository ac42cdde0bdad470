"""A fast way through TVM's CPU compiler, for screening models before stock settings see them.

A model still goes through TVM's importer, legalization, memory planning, TIR lowering, arithmetic
simplifier, LLVM code generator and virtual machine, and the machine code runs. What is left out
is explained where it is left out. Confirm every finding on stock settings.

Not thread-safe: `load` and `build` swap a few of TVM's Python helpers until they return.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import onnx
import tvm
import tvm_ffi
from tvm import relax, s_tir, te, tirx
from tvm.relax.frontend.onnx import from_onnx, onnx_frontend

from diffbench.backends.elf_image import CAN_LINK, CannotLinkError, Image

# Other types (bfloat16, float8, sub-byte) need storage passes that run on the packed wrapper.
_NATIVE_DTYPES = frozenset(
    ["bool", "float16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)

# Without it, a kernel named `erf` would take the place of the C function that it calls.
_SYMBOL_PREFIX = "kernel_"


def load(model: onnx.ModelProto, shapes: dict[str, list[int]] | None = None) -> tvm.IRModule:
    """Return what `from_onnx(model, shapes)` returns, sooner."""
    # The importer rebuilds its table of converters for every node.
    with (
        _swapped(onnx_frontend, "_get_convert_map", _converters),
        _swapped(relax.block_builder, "gen_call_tir_inputs", _trace_compute),
    ):
        return from_onnx(model, shapes)


def fuse(mod: tvm.IRModule, target: tvm.target.Target) -> tvm.IRModule:
    """Apply the passes by which the target's own pipeline differs from the stock one."""
    cpu = relax.backend.cpu_generic
    passes = cpu.library_dispatch_passes(target) + cpu.legalize_passes(target)
    with target, _swapped(relax.block_builder, "gen_call_tir_inputs", _trace_compute):
        return tvm.transform.Sequential(passes)(mod)


def build(mod: tvm.IRModule, target: tvm.target.Target) -> relax.VirtualMachine:
    """Compile an imported model for an LLVM CPU target and load it."""
    if target.kind.name != "llvm":
        raise ValueError(f"screening needs an LLVM target, not {target.kind.name}")
    with target, _swapped(relax.block_builder, "gen_call_tir_inputs", _trace_compute):
        mod = relax.get_pipeline("default")(mod)
    builder = relax.ExecBuilder()
    leftover = relax.vm_build._vmcodegen(builder, mod)
    functions = {
        str(function.attrs["global_symbol"]): function
        for _, function in leftover.functions_items()
        if isinstance(function, tirx.PrimFunc)
    }
    unoptimized = _unoptimized(str(target))
    kernels = _bare_kernels(functions, unoptimized) if CAN_LINK else {}
    others = {name: function for name, function in functions.items() if name not in kernels}
    executable = relax.vm_build._vmlink(
        builder, unoptimized, tvm.IRModule(others) if others else None
    )
    # The machine resolves names once, as it starts, and looks in the global registry last.
    with ExitStack() as registered:
        for name, kernel in kernels.items():
            tvm_ffi.register_global_func(name, kernel)
            registered.callback(tvm_ffi.remove_global_func, name)
        # The pooled allocator keeps a buffer of every size that it has ever handed out.
        return relax.VirtualMachine(executable.mod, tvm.cpu(), memory_cfg="naive")


_array_item = tvm.get_global_func("ffi.ArrayGetItem")


def _items(array: Any) -> list[Any]:
    """`list(array)`, which for TVM's arrays asks for the length again at every item."""
    if type(array) is not tvm_ffi.Array:
        return list(array)
    return [_array_item(array, index) for index in range(len(array))]


@contextmanager
def _swapped(owner: object, name: str, replacement: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


# Relax

_converters = functools.cache(onnx_frontend._get_convert_map)


class _NotStaticError(Exception):
    """An operator's argument is symbolic, or of a kind that only TVM's own tracer knows."""


_CONSTANT_KINDS = (int, float, bool, str, tvm_ffi.dtype, tirx.IntImm, tirx.FloatImm)


def _static(shape: Any) -> Any:
    if any(type(length) is not tirx.IntImm for length in _items(shape)):
        raise _NotStaticError
    return shape


def _trace_compute(compute: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Turn an operator's compute definition into a PrimFunc, its operands and its result types.

    TVM's tracer spends as long on renaming symbolic lengths as on the definition, even when
    there are none. Static calls skip that here, and give the same PrimFunc.
    """
    operands: list[relax.Expr] = []
    placeholders: list[te.Tensor] = []

    def lower(value: Any) -> Any:
        kind: Any = type(value)
        if value is None or kind in _CONSTANT_KINDS:
            return value
        if kind is tuple:
            return tuple(map(lower, value))
        if kind in (list, tvm_ffi.Array):
            return list(map(lower, _items(value)))
        if kind is relax.ShapeExpr:
            return lower(value.values)
        tensor: Any = getattr(value, "ty", None)
        if type(tensor) is not relax.TensorType or tensor.vdevice is not None:
            raise _NotStaticError
        shape = tensor.shape
        if type(shape) is not relax.ShapeExpr:
            raise _NotStaticError
        operands.append(value)
        placeholders.append(
            te.placeholder(_static(shape.values), tensor.dtype, f"x{len(operands)}")
        )
        return placeholders[-1]

    try:
        if "primfunc_attrs" in kwargs or "ty_args" in kwargs:
            raise _NotStaticError
        result = compute(*lower(args), **{name: lower(value) for name, value in kwargs.items()})
        results = _items(result) if isinstance(result, list | tuple | tvm_ffi.Array) else [result]
        if not all(isinstance(tensor, te.Tensor) for tensor in results):
            raise _NotStaticError
        types = [
            relax.TensorType(relax.ShapeExpr(_static(tensor.shape)), tensor.dtype)
            for tensor in results
        ]
    except _NotStaticError:
        return relax.utils.gen_call_tir_inputs(compute, *args, **kwargs)
    function = te.create_prim_func(placeholders + results, "int64")
    return function.without_attr("global_symbol"), operands, types


# TIR


@functools.cache
def _unoptimized(target: str) -> tvm.target.Target:
    """Turn LLVM's optimizer off. Undefined behaviour that only it exposes goes unseen."""
    options = dict(tvm.target.Target(target).export())
    options["opt-level"] = 0
    # Tracking variables for a debugger is a quarter of the back end's time, and TVM has no switch
    # for debug information. It restores LLVM's global options after each use of a target.
    options["cl-opt"] = [
        *options.get("cl-opt", ()),
        "-livedebugvalues-input-bb-limit:uint=0",
        "-livedebugvalues-input-dbg-value-limit:uint=0",
    ]
    host = tvm.target.Target(options)
    return host.with_host(host)


@functools.cache
def _loop_lowering(has_scratch_buffers: bool) -> Any:
    """The passes that an unscheduled CPU kernel needs, in their stock order.

    Of the stock pipeline's other passes, most act on GPU constructs or schedule annotations,
    which legalization does not emit. The rest are optimizations, and go untested: branch
    hoisting, split renormalization, no-op removal, common subexpressions, unrolling, and the
    simplifier's later rounds.
    """
    # Compaction only shrinks scratch buffers, but analyses every access to find that out.
    compaction = [s_tir.transform.CompactBufferAllocation()] if has_scratch_buffers else []
    return tvm.transform.Sequential(
        [
            s_tir.transform.CanonicalizeLoop(),
            s_tir.transform.LowerInitBlock(),
            s_tir.transform.PlanAndUpdateBufferAllocationLocation(),
            s_tir.transform.ConvertBlocksToOpaque(),
            *compaction,
            s_tir.transform.LowerMatchBuffer(),
            s_tir.transform.StmtSimplify(),
            s_tir.transform.LowerOpaqueBlock(),
            tirx.transform.FlattenBuffer(),
            tirx.transform.NarrowDataType(32),
            tirx.transform.VectorizeLoop(),
            tirx.transform.StorageRewrite(),
            s_tir.transform.RewriteUnsafeSelect(),
        ]
    )


def _has_scratch_buffers(function: tirx.PrimFunc) -> bool:
    root = getattr(function.body, "block", None)
    return root is None or bool(root.alloc_buffers)


def _is_external(function: tirx.PrimFunc) -> bool:
    """A call into TVM's runtime, as for TopK. It would keep the whole model from being linked."""
    root = getattr(function.body, "block", None)
    return root is not None and type(root.body) is tirx.Evaluate


@functools.cache
def _call_lowering() -> Any:
    return tvm.transform.Sequential(
        [tirx.transform.LowerTVMBuiltin(), tirx.transform.LowerIntrin()]
    )


class _Parameter(NamedTuple):
    """A buffer, or an int64 scalar if `dtype` is None, whose value is then its one length."""

    dtype: str | None
    # A constant, a symbol's name, or None for a length that is computed from symbols.
    lengths: tuple[int | str | None, ...]


def _signature(function: tirx.PrimFunc) -> tuple[list[_Parameter], dict[str, Any]] | None:
    """Describe a kernel's parameters and symbols, or return None if it needs TVM's wrapper."""
    names: dict[Any, str] = {}
    computed = []

    def describe(length: Any) -> int | str | None:
        if type(length) is tirx.IntImm:
            return int(length.value)
        if tvm.ir.is_prim_var(length) and length.ty.dtype == "int64":
            return names.setdefault(length, f"n{len(names)}")
        computed.append(length)
        return None

    parameters = []
    for parameter in _items(function.params):
        buffer = parameter.ty
        if type(buffer) is not tirx.BufferType:
            if (name := describe(parameter)) is None:
                return None
            parameters.append(_Parameter(None, (name,)))
            continue
        dtype, offset = str(buffer.dtype), buffer.elem_offset
        is_dense = not buffer.strides and (type(offset) is not tirx.IntImm or offset.value == 0)
        if not is_dense or dtype not in _NATIVE_DTYPES:
            return None
        parameters.append(_Parameter(dtype, tuple(map(describe, _items(buffer.shape)))))
    if any(var not in names for length in computed for var in tirx.analysis.undefined_vars(length)):
        return None
    return parameters, {name: symbol for symbol, name in names.items()}


@functools.cache
def _pointer_type(dtype: str) -> tvm.ir.PointerType:
    return tvm.ir.PointerType(tvm.ir.PrimType(dtype))


def _with_c_signature(
    function: tirx.PrimFunc, parameters: list[_Parameter], symbols: list[Any]
) -> tirx.PrimFunc:
    """Make a kernel take a pointer per buffer, then its symbols, and return a status.

    This stands in for `MakePackedAPI`, whose wrappers take longer to compile than small kernels.
    """
    pointers, statements = [], []
    for buffer, (dtype, _) in zip(_items(function.params), parameters, strict=True):
        if dtype is not None:
            pointers.append(tirx.Var("data", _pointer_type(dtype)))
            # A hand-written kernel takes any offset, and the machine's tensors have none.
            if type(offset := buffer.elem_offset) is not tirx.IntImm:
                statements.append(tirx.Bind(offset, tirx.IntImm(offset.ty.dtype, 0)))
            statements.append(tirx.DeclBuffer(buffer, data=pointers[-1]))
    body = function.body
    statements += _items(body.seq) if type(body) is tirx.SeqStmt else [body]
    # Scratch buffers too large for the stack are allocated on this device.
    body = tirx.AttrStmt("default", "device_id", 0, tirx.SeqStmt(statements))
    bare = tirx.PrimFunc(pointers + symbols, body, tvm.ir.PrimType("int32"), function.attrs)
    return bare.with_attr("global_symbol", _SYMBOL_PREFIX + function.attrs["global_symbol"])


class _Kernel:
    """Machine code behind the shape and type checks that TVM's packed wrapper would make."""

    def __init__(
        self, image: Image, name: str, parameters: list[_Parameter], symbol_count: int
    ) -> None:
        self._image = image
        self._name = name
        self._parameters = parameters
        pointers = [ctypes.c_void_p for dtype, _ in parameters if dtype is not None]
        prototype = ctypes.CFUNCTYPE(ctypes.c_int32, *pointers, *[ctypes.c_int64] * symbol_count)
        self._code = prototype(image.addresses[_SYMBOL_PREFIX + name])

    def __call__(self, *arguments: Any) -> None:
        pointers = []
        symbols: dict[str, int] = {}
        for argument, (dtype, lengths) in zip(arguments, self._parameters, strict=True):
            if dtype is None:
                given_dtype, shape = None, (int(argument),)
            else:
                given_dtype, shape = str(argument.dtype), tuple(argument.shape)
                pointers.append(argument.data_ptr())
            fits = given_dtype == dtype and len(shape) == len(lengths)
            if fits and shape != lengths:
                for given, length in zip(shape, lengths, strict=True):
                    if isinstance(length, str):
                        fits &= given == symbols.setdefault(length, given)
                    else:
                        fits &= length in (given, None)
            if not fits:
                raise ValueError(
                    f"kernel {self._name} takes {dtype} {lengths}, not {given_dtype} {shape}"
                )
        if self._code(*pointers, *symbols.values()):
            raise RuntimeError(f"kernel {self._name} failed")


def _bare_kernels(
    functions: dict[str, tirx.PrimFunc], target: tvm.target.Target
) -> dict[str, _Kernel]:
    """Compile those functions that can do without TVM's wrapper and JIT."""
    signatures = {
        name: signature
        for name, function in functions.items()
        if not _is_external(function) and (signature := _signature(function)) is not None
    }
    if not signatures:
        return {}

    groups: dict[bool, dict[str, tirx.PrimFunc]] = {}
    for name in signatures:
        groups.setdefault(_has_scratch_buffers(functions[name]), {})[name] = functions[name]
    lowered = {}
    for has_scratch_buffers, group in groups.items():
        mod = tirx.transform.BindTarget(target)(tvm.IRModule(group))
        mod = _loop_lowering(has_scratch_buffers)(mod)
        for name in group:
            parameters, symbols = signatures[name]
            lowered[name] = _with_c_signature(mod[name], parameters, list(symbols.values()))
    mod = _call_lowering()(tvm.IRModule(lowered))
    library = tvm.get_global_func("target.build.llvm")(mod, target.host)
    try:
        image = Image(_object_code(library))
    except CannotLinkError:
        return {}
    return {
        name: _Kernel(image, name, parameters, len(symbols))
        for name, (parameters, symbols) in signatures.items()
    }


def _object_code(library: tvm.runtime.Module) -> bytes:
    with os.fdopen(os.memfd_create("kernels"), "rb") as file:
        library.write_to_file(f"/proc/self/fd/{file.fileno()}", "o")
        return file.read()
