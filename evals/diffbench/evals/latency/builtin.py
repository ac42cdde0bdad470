"""The suite that needs no files. Whoever changes a model or an input must replace its UUID."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx.parser

from diffbench.evals.latency.subject import Source
from diffbench.evals.uploads import DataSet, Example
from diffbench.graphs import ir
from diffbench.graphs.judge import Judge
from diffbench.graphs.serde import from_model, to_model
from diffbench.sdk.blobs import digest_of
from diffbench.sdk.cases import Case
from diffbench.v1.tool_pb2 import OnnxModel


class _Definition(NamedTuple):
    model_id: str
    input_id: str
    # Each input but the first is a weight.
    text: str


_DEFINITIONS = {
    "mlp": _Definition(
        "2616b235-3300-4ae6-be7c-4806a645875c",
        "65dd1e03-e767-47f9-a2de-48330166826a",
        """g (float[32,512] x, float[512,512] w1, float[512] b1, float[512,512] w2, float[512] b2,
              float[512,10] w3, float[10] b3) => (float[32,10] y) {
            h1 = Gemm(x, w1, b1)
            a1 = Relu(h1)
            h2 = Gemm(a1, w2, b2)
            a2 = Relu(h2)
            y = Gemm(a2, w3, b3)
        }""",
    ),
    "cnn": _Definition(
        "da3c4ecb-4d70-4db3-a445-248a30a42b1e",
        "d02098e2-7b39-4d28-9f5e-d058039d110a",
        """g (float[1,3,64,64] x, float[16,3,3,3] w1, float[16] b1, float[32,16,3,3] w2,
              float[32] b2, float[32,10] w3) => (float[1,10] y) {
            c1 = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
            a1 = Relu(c1)
            p1 = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (a1)
            c2 = Conv <pads = [1, 1, 1, 1]> (p1, w2, b2)
            a2 = Relu(c2)
            p2 = GlobalAveragePool(a2)
            flat = Flatten(p2)
            y = MatMul(flat, w3)
        }""",
    ),
    "attention": _Definition(
        "a2ff0e24-af8f-4919-9312-f845bb454f7b",
        "0a458af9-0373-4e87-92e2-c6ff55ee40e3",
        """g (float[128,128] x, float[4,128,32] wq, float[4,128,32] wk, float[4,128,32] wv,
              float[128,128] wo, float[128] gain, float[128] bias) => (float[128,128] y)
            <float scale = {0.1767767}, int64[2] joined = {128, 128}> {
            q = MatMul(x, wq)
            k = MatMul(x, wk)
            v = MatMul(x, wv)
            keys = Transpose <perm = [0, 2, 1]> (k)
            products = MatMul(q, keys)
            scores = Mul(products, scale)
            shares = Softmax(scores)
            heads = MatMul(shares, v)
            by_token = Transpose <perm = [1, 0, 2]> (heads)
            mixed = Reshape(by_token, joined)
            projected = MatMul(mixed, wo)
            residual = Add(projected, x)
            y = LayerNormalization(residual, gain, bias)
        }""",
    ),
    "elementwise": _Definition(
        "2f797376-ab60-43f1-965a-75ac90630dbb",
        "8abc8a3a-f9e6-47ee-a2de-5db11774442c",
        """g (float[256,512] x, float[512] gain, float[512] bias) => (float[256,512] y) {
            scaled = Mul(x, gain)
            shifted = Add(scaled, bias)
            gate = Sigmoid(shifted)
            gated = Mul(x, gate)
            size = Abs(gated)
            root = Sqrt(size)
            y = Sub(root, gated)
        }""",
    ),
}


def sources() -> Iterator[Source]:
    for name, (model_id, input_id, text) in _DEFINITIONS.items():
        header = '<ir_version: 8, opset_import: ["": 17]>'
        graph = from_model(onnx.parser.parse_model(f"{header} {text}"))
        port, *weights = graph.inputs
        constants = {w.name: _values(w, seed, is_weight=True) for seed, w in enumerate(weights, 1)}
        graph = graph._replace(inputs=(port,), constants={**graph.constants, **constants})
        serialized, x = to_model(graph).SerializeToString(), _values(port, 0, is_weight=False)
        case = Case(
            name=name,
            model_id=model_id,
            input_id=input_id,
            model=digest_of(serialized),
            inputs=digest_of(x.tobytes()),
        )
        yield Source(case, partial(_example, serialized, graph, {port.name: x}))


def _values(port: ir.Port, seed: int, is_weight: bool) -> ir.Array:
    """The same bits everywhere: NumPy has frozen this generator, and the arithmetic is exact."""
    shape = tuple(int(length or 0) for length in port.shape or ())
    steps = np.random.RandomState(seed).randint(-1024, 1025, shape, np.int32)
    # Keeps the activations near 1 from layer to layer.
    terms = math.prod(shape[1:]) if len(shape) == 4 else math.prod(shape[-2:-1])
    shrink = terms.bit_length() // 2 if is_weight else 0
    return np.asarray(steps / 2 ** (9 + shrink), "<f4")


def _example(
    serialized: bytes, graph: ir.Graph, feeds: Mapping[str, ir.Array], session: object
) -> Example:
    judge = Judge(ir.Case(graph, feeds))
    return Example(
        OnnxModel(serialized=serialized), judge, DataSet(), [], {}, lambda: "", lambda: ""
    )
