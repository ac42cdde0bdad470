"""Products of matrices, attention and determinants."""

from __future__ import annotations

import re
from math import prod
from string import ascii_letters

import numpy as np

from diffbench.tools.lowering.node import Node, Value, call, lowers, require

_TERM = rb"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(rb"%s(?:,%s)*(?:->%s)?" % (_TERM, _TERM, _TERM))
_MAX_EQUATION_BYTES = 256

call("MatMul", "{0} @ {1}")


@lowers("Gemm")
def _gemm(n: Node, a: Value, b: Value, c: Value | None = None) -> str:
    alpha, beta = n["alpha"], n["beta"]
    require(a.is_float or alpha == beta == 1, "that scales integers")
    left = f"{a}.mT" if n["transA"] and a.rank > 1 else a
    right = f"{b}.mT" if n["transB"] else b
    if c and a.is_float and a.rank == 2 and not n.is_jax:
        return f"torch.addmm({c}, {left}, {right}, beta={beta}, alpha={alpha})"
    product = f"{left} @ {right}" if alpha == 1 else f"{alpha} * ({left} @ {right})"
    if c is None or not beta:
        return product
    return f"{product} + {c}" if beta == 1 else f"{product} + {beta} * {c}"


@lowers("Einsum")
def _einsum(n: Node, *operands: Value) -> str:
    given = n.raw("equation").replace(b" ", b"")
    require(len(given) <= _MAX_EQUATION_BYTES and _EQUATION.fullmatch(given), "with this equation")
    # New letters in the same order, on which an implicit output depends.
    letters = sorted(set(given) - set(b",.->"))
    spelling = sorted(ascii_letters) if len(letters) > 26 else ascii_letters
    symbols = {ord(mark): mark for mark in ",.->"} | dict(zip(letters, spelling, strict=False))
    equation = "".join(symbols[byte] for byte in given)
    code = f'{n.xp}.einsum("{equation}", {", ".join(map(str, operands))})'
    # PyTorch widens the integers that it sums.
    return code if n.is_jax or operands[0].is_float else f"{code}.to({n.dtype(operands[0].dtype)})"


@lowers("Det")
def _det(n: Node, x: Value) -> str:
    require(x.dtype.itemsize > 2, "of float16")
    return f"{n.xp}.linalg.det({x})"


@lowers("Trilu")
def _trilu(n: Node, x: Value, given: Value | None = None) -> str:
    (k,) = n.ints(given) or (0,)
    # A diagonal far outside the matrix would overflow the libraries' index arithmetic.
    k = min(max(k, -x.shape[-2]), x.shape[-1])
    return f"{n.xp}.{'triu' if n['upper'] else 'tril'}({x}, {k})"


@lowers("Attention")
def _attention(n: Node, q: Value, k: Value, v: Value, *others: Value | None) -> str:
    require(not any(others), "with a mask or a cache")
    require(q.rank == k.rank == v.rank == 4, "with packed heads")
    require(q.dtype == v.dtype, "of mixed types")
    require(prod(q.shape + k.shape + v.shape), "of an empty tensor")
    windows = n.get("left_window_size", -1), n.get("right_window_size", -1)
    require(not n["softcap"] and windows == (-1, -1), "with a softcap or a window")
    n.ignore("qk_matmul_output_mode", "q_num_heads", "kv_num_heads")
    n.shapes = [(*q.shape[:3], v.shape[3])]
    options = f"scale={n.get('scale')}, is_causal={bool(n['is_causal'])}"
    if not n.is_jax:
        groups = ", enable_gqa=True" * (q.shape[1] != k.shape[1])
        return f"F.scaled_dot_product_attention({q}, {k}, {v}, {options}{groups})"
    # JAX takes the softmax in float32, whatever the inputs are.
    require(q.dtype == np.float32 and k.shape == v.shape, "of this type, or with wider values")
    operands = ", ".join(f"{x}.swapaxes(1, 2)" for x in (q, k, v))
    return f"jax.nn.dot_product_attention({operands}, {options}).swapaxes(1, 2)"
