"""Attention and RotaryEmbedding."""

from typing import Any, NamedTuple

import numpy as np

from diffbench.graphs.builder import MAX_ELEMENTS, Builder
from diffbench.graphs.declaration import Call, Draft, Specials, declare
from diffbench.graphs.domains import Domain
from diffbench.graphs.dtypes import BOOL, FLOAT32, FLOATS, INT64, TO_ONNX
from diffbench.graphs.errors import Unspecified, require
from diffbench.graphs.estimate import Estimate
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules import rounding
from diffbench.graphs.rules.batches import affordable, draw_divisor
from diffbench.graphs.rules.logits import loose_rows, row_max, softmax
from diffbench.graphs.rules.precision import SINGLE, coarsest, float_type, in_epsilons
from diffbench.graphs.rules.shapes import require_broadcasts_to

# From this opset, a mask may be shorter than the keys, and the cache may be padded.
_PADDED_CACHE = 24
_KEYS = (-1,)
_UNIT = Domain(-1, 1)


def _headed_shape(shape: Shape, heads: int | None) -> Shape:
    """As (batch, head, token, feature)."""
    if len(shape) == 4:
        return shape
    require(len(shape) == 3, "an input must have rank 3 or 4")
    count = heads or 0
    require(count > 0 and shape[2] % count == 0, "the heads do not divide the hidden size")
    return (shape[0], count, shape[1], shape[2] // count)


def _merged_shape(shape: Shape, rank: int) -> Shape:
    return shape if rank == 4 else (shape[0], shape[2], shape[1] * shape[3])


def _headed(x: Array, heads: int | None) -> Array:
    batch, count, tokens, size = _headed_shape(x.shape, heads)
    return x if x.ndim == 4 else x.reshape(batch, tokens, count, size).swapaxes(1, 2)


def _merged(x: Array, rank: int) -> Array:
    return x if rank == 4 else x.swapaxes(1, 2).reshape(_merged_shape(x.shape, rank))


def _draw_options(b: Builder, q: Tensor) -> dict[str, Any]:
    attrs = b.optional(is_causal=b.integer(0, 1), scale=b.real(1 / 16, 1))
    if b.chance(0.3):
        attrs["softcap"] = b.real(0.5, 4)
    if b.chance(0.2):
        attrs["softmax_precision"] = TO_ONNX[b.choice((FLOAT32, q.dtype))]
    if b.chance(0.4):
        right = b.integer(-1, 0 if attrs.get("is_causal") else 2)
        attrs |= b.optional(left_window_size=b.integer(-1, 2), right_window_size=right)
    return attrs


def _draw_attention(b: Builder) -> Draft:
    q = b.operand(min_rank=3, max_rank=4, nonempty=True)
    attrs = _draw_options(b, q)
    heads = q.shape[1] if q.rank == 4 else draw_divisor(b, q.shape[2])
    batch, _, queries, size = _headed_shape(q.shape, heads)
    shared = heads if b.chance() else draw_divisor(b, heads)
    if q.rank == 3:
        attrs |= {"q_num_heads": heads, "kv_num_heads": shared}
    depth = size if b.chance(0.7) else affordable(b.length(1), batch, heads, queries)

    def tokens() -> int:
        return affordable(b.length(1), batch, heads, max(queries, size, depth))

    keys = queries if b.chance() and batch * heads * queries**2 <= MAX_ELEMENTS else tokens()
    k = b.shaped(q.dtype, _merged_shape((batch, shared, keys, size), q.rank))
    dtype = q.dtype if b.chance(0.97) else b.dtype(2)
    v = b.shaped(dtype, _merged_shape((batch, shared, keys, depth), q.rank))
    cache: list[Tensor | None] = []
    outputs = 1
    if b.chance(0.35):
        past, outputs = tokens(), b.integer(3, 4)
        cache = [b.shaped(x.dtype, (batch, shared, past, n)) for x, n in ((k, size), (v, depth))]
        keys += past
        if outputs == 4:
            attrs |= b.optional(qk_matmul_output_mode=b.integer(0, 3))
    elif b.opset >= _PADDED_CACHE and b.chance(0.3):
        cache = [None, None, b.shaped(INT64, (batch,), Domain(1, keys, required=True))]
    mask = None
    if b.chance():
        shape = (b.choice((batch, 1)), b.choice((heads, 1)), queries, keys)[b.integer(0, 2) :]
        mask = b.shaped(b.choice((BOOL, q.dtype)), shape)
    return Draft((q, k, v, mask, *cache), attrs, outputs)


def _attention_shape(call: Call, q: Tensor, k: Tensor, v: Tensor, *rest: Tensor | None) -> Any:
    mask, past_k, past_v, valid = (*rest, None, None, None, None)[:4]
    require(q.rank == k.rank == v.rank, "Q, K and V differ in rank")
    batch, heads, queries, size = _headed_shape(q.shape, call.get("q_num_heads"))
    keyed, valued = (_headed_shape(x.shape, call.get("kv_num_heads")) for x in (k, v))
    _, shared, keys, depth = valued
    require(keyed == (batch, shared, keys, size) and valued[0] == batch, "Q, K and V do not match")
    require(shared and heads % shared == 0, "the key heads do not divide the query heads")
    require(0 <= call["qk_matmul_output_mode"] <= 3, "qk_matmul_output_mode is out of range")
    if past_k or past_v:
        past = past_k.shape[2:3] if past_k else ()
        expected = [(batch, shared, *past, n) for n in (size, depth)]
        require([x and x.shape for x in (past_k, past_v)] == expected, "the cache does not match")
        require(past and not valid, "the cache is given in two ways, or has the wrong rank")
        keys += past[0]
    require(not valid or valid.shape == (batch,), "each example needs one nonpad_kv_seqlen")
    if mask:
        short = call.opset >= _PADDED_CACHE and mask.rank > 0 and mask.shape[-1] < keys
        if mask.dtype not in (*FLOATS, BOOL) or (short and mask.shape[-1] == 1):
            raise Unspecified("the mask holds integers, or may be either broadcast or padded")
        require_broadcasts_to(
            mask.shape, (batch, heads, queries, mask.shape[-1] if short else keys)
        )
    if not size or not keys or call["softcap"] < 0:
        raise Unspecified("there is nothing to compare, or softcap is negative")
    return [
        _merged_shape((batch, heads, queries, depth), q.rank),
        (batch, shared, keys, size),
        (batch, shared, keys, depth),
        (batch, heads, queries, keys),
    ]


class Heads(NamedTuple):
    """The inputs as (batch, head, token, feature), with the cache put in front."""

    q: Array
    k: Array
    v: Array

    def repeated(self, x: Array) -> Array:
        """Keys or values, with a head for each query head."""
        return x.repeat(self.q.shape[1] // x.shape[1], 1)


def _heads(call: Call, q: Array, k: Array, v: Array, *rest: Any) -> Heads:
    k, v = (_headed(x, call.get("kv_num_heads")) for x in (k, v))
    if len(rest) > 2 and rest[1] is not None:
        k, v = np.concatenate([rest[1], k], 2), np.concatenate([rest[2], v], 2)
    return Heads(_headed(q, call.get("q_num_heads")), k, v)


def _bias(call: Call, queries: int, keys: int, *rest: Any) -> Array:
    mask, past, _, valid = (*rest, None, None, None, None)[:4]
    key = np.arange(keys)
    allowed, offset = np.ones(keys, bool), 0 if past is None else past.shape[2]
    if valid is not None:
        valid = valid.reshape(-1, 1, 1, 1)
        if ((valid < 0) | (valid > keys)).any():
            raise Unspecified("nonpad_kv_seqlen is out of range")
        allowed, offset = key < valid, valid - queries
    ahead = key - (np.arange(queries)[:, None] + offset)
    right = 0 if call["is_causal"] else call.get("right_window_size", -1)
    left = call.get("left_window_size", -1)
    allowed = allowed & ((right < 0) | (ahead <= right)) & ((left < 0) | (-ahead <= left))
    if mask is None:
        return np.where(allowed, 0, -np.inf)
    added = np.where(mask, 0, -np.inf) if mask.dtype == BOOL else mask
    if call.opset >= _PADDED_CACHE and added.ndim:
        missing = np.full((*added.shape[:-1], keys - added.shape[-1]), -np.inf)
        added = np.concatenate([added, missing], -1)
    return np.where(allowed, added, -np.inf)


def _scale(call: Call, heads: Heads) -> Any:
    return call.get("scale", heads.q.shape[-1] ** -0.5)


def _stages(call: Call, heads: Heads, *rest: Any) -> list[Array]:
    """The scores, in the order of qk_matmul_output_mode."""
    raw, cap = heads.q @ heads.repeated(heads.k).mT * _scale(call, heads), call["softcap"]
    capped = cap * np.tanh(raw / cap) if cap else raw
    biased = capped + _bias(call, *raw.shape[2:], *rest)
    return [
        raw,
        capped,
        biased,
        np.where(row_max(biased, _KEYS) == -np.inf, 0, softmax(biased, _KEYS)),
    ]


def _attention(call: Call, *inputs: Any) -> list[Array]:
    heads = _heads(call, *inputs)
    stages = _stages(call, heads, *inputs[3:])
    y = _merged(stages[3] @ heads.repeated(heads.v), inputs[0].ndim)
    return [y, heads.k, heads.v, stages[call["qk_matmul_output_mode"]]]


def _attention_error(call: Call, y: list[Array], *inputs: Any) -> list[Any]:
    values = [x and x.value for x in inputs]
    heads = _heads(call, *values)
    _, capped, biased, weights = _stages(call, heads, *values[3:])
    dtypes = [x.dtype for x in inputs if x and x.dtype in FLOATS]
    if code := call.get("softmax_precision"):
        dtypes.append(float_type(code))
    unit, floor, ceiling = coarsest(*dtypes)
    q, k, v = np.abs(heads.q), np.abs(heads.repeated(heads.k)), np.abs(heads.repeated(heads.v))
    products, scale = q @ k.mT, abs(_scale(call, heads))
    summed = unit * (rounding.growth(q.shape[-1]) + 1) + max(unit, SINGLE)
    raw_error = np.where(
        products * max(scale, 1) > ceiling, np.nan, summed * scale * products + floor
    )
    capped_error = raw_error + bool(call["softcap"]) * unit * (
        4 * np.abs(capped) + 2 * call["softcap"]
    )
    biased_error = capped_error + unit * np.abs(np.where(np.isfinite(biased), biased, 0))

    growth = rounding.growth(k.shape[2])
    exponent = biased_error + unit * np.where(weights > 0, row_max(biased, _KEYS) - biased, 0)
    shared = (weights * exponent).sum(-1, keepdims=True)
    # A row's only weight is 1, whatever its score.
    relative = exponent * (1 - 2 * weights) + shared + unit * (4 + growth)
    moved = _heads(call, *[x and np.broadcast_to(x.error, x.value.shape) for x in inputs])
    inherited = scale * (moved.q @ k.mT + q @ moved.repeated(moved.k).mT)
    loose = loose_rows(biased, 4 * biased_error + inherited, _KEYS)
    weight_error = np.where(loose, np.nan, weights * relative + floor)
    error = (weight_error + unit * growth * weights) @ v
    # Fused kernels divide by the sum of the weights last.
    error = np.where(v.sum(2, keepdims=True) > ceiling, np.nan, error)
    stage = (raw_error, capped_error, biased_error, weight_error)[call["qk_matmul_output_mode"]]
    return [in_epsilons(call.dtype, e) for e in (_merged(error, y[0].ndim), 0, 0, stage)]


def _attention_doubt(call: Call, y: list[Array], *inputs: Estimate | None) -> list[Any]:
    # The only infinity with a meaning is the mask's -inf.
    infinite = not all(x.finite for x in inputs[:3] + inputs[4:] if x)
    infinite |= any((mask.value == np.inf).any() for mask in inputs[3:4] if mask)
    # Tools write a masked score as -inf or as the lowest number.
    return [infinite, False, False, infinite | np.isinf(y[3])]


declare(
    "Attention",
    draw=_draw_attention,
    shape=_attention_shape,
    meaning=_attention,
    error=_attention_error,
    doubt=_attention_doubt,
    specials=Specials.INFINITIES,
)


def _draw_rotary(b: Builder) -> Draft:
    def new() -> Shape:
        *leading, last = b.shape(3, 4, least=1)
        return (*leading, last + last % 2)

    x = b.operand(min_rank=3, max_rank=4, nonempty=True, where=lambda s: s[-1] % 2 == 0, new=new)
    attrs = b.optional(interleaved=b.integer(0, 1))
    if x.rank == 3:
        attrs["num_heads"] = draw_divisor(b, x.shape[2] // 2)
    batch, _, tokens, size = _headed_shape(x.shape, attrs.get("num_heads"))
    attrs |= b.optional(rotary_embedding_dim=2 * b.integer(0, size // 2))
    pairs = (attrs.get("rotary_embedding_dim") or size) // 2
    table: Shape = (batch, tokens, pairs)
    positions = None
    if b.chance():
        table = (tokens + b.integer(0, 3), pairs)
        positions = b.shaped(INT64, (batch, tokens), Domain(0, table[0] - 1, required=True))
    cos, sin = (b.shaped(x.dtype, table, _UNIT) for _ in range(2))
    return Draft((x, cos, sin, positions), attrs)


def _rotary_shape(
    call: Call, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None
) -> Shape:
    batch, _, tokens, size = _headed_shape(x.shape, call.get("num_heads"))
    rotated = call["rotary_embedding_dim"] or size
    require(0 <= rotated <= size and rotated % 2 == 0, "the rotated features do not form pairs")
    require(cos.shape == sin.shape and cos.shape[-1:] == (rotated // 2,), "a cache does not fit")
    require(cos.rank == (2 if positions else 3), "a cache has the wrong rank")
    if (positions.shape if positions else cos.shape[:2]) != (batch, tokens):
        raise Unspecified("the text's code broadcasts the positions, and its prose does not")
    return x.shape


def _rotate(
    call: Call, x: Array, cos: Array, sin: Array, positions: Array | None = None, sign: int = -1
) -> Array:
    if positions is not None:
        require((positions < len(cos)).all(), "a position is beyond the caches")
        if (positions < 0).any():
            raise Unspecified("a position is negative")
        cos, sin = cos[positions], sin[positions]
    y, pairs = _headed(x, call.get("num_heads")).copy(), cos.shape[-1]
    if call["interleaved"]:
        real, imaginary = y[..., : 2 * pairs : 2], y[..., 1 : 2 * pairs : 2]
    else:
        real, imaginary = y[..., :pairs], y[..., pairs : 2 * pairs]
    cos, sin = cos[:, None], sin[:, None]
    real[...], imaginary[...] = cos * real + sign * sin * imaginary, sin * real + cos * imaginary
    return _merged(y, x.ndim)


def _rotary_error(call: Call, y: Array, *inputs: Any) -> Array:
    x, cos, sin = (np.abs(given.value) for given in inputs[:3])
    positions = inputs[3].value if len(inputs) > 3 and inputs[3] else None
    return rounding.summation(call, _rotate(call, x, cos, sin, positions, sign=1), 2)


declare(
    "RotaryEmbedding", draw=_draw_rotary, shape=_rotary_shape, meaning=_rotate, error=_rotary_error
)
