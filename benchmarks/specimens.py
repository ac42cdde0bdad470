"""Models and logs of a chosen size, for timing the interfaces."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

_HEADER = '<ir_version: 10, opset_import: ["": 18]>'


def _save(path: Path, text: str, **weights: np.ndarray) -> Path:
    model = onnx.parser.parse_model(f"{_HEADER} {text}")
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    onnx.save(model, path)
    return path


def one_node(path: Path) -> Path:
    return _save(path, "g (float[3, 5] x) => (float[3, 5] y) { y = Tanh(x) }")


def perceptron(path: Path, layers: int, width: int) -> Path:
    """Has 4 * layers * width**2 bytes of weights, and twice as many nodes as layers."""
    rng = np.random.default_rng(layers)
    scale = np.float32(width**-0.5)
    weights = {f"w{i}": rng.standard_normal((width, width), "f") * scale for i in range(layers)}
    body = " ".join(f"m{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(m{i})" for i in range(layers))
    ports = f"(float[4, {width}] x0) => (float[4, {width}] x{layers})"
    return _save(path, f"g {ports} {{ {body} }}", **weights)


def buried_bug(path: Path, nodes: int) -> Path:
    """ONNX Runtime 1.32 gets a Transpose before a product with a vector wrong."""
    ops = ("Neg", "Abs", "Softsign", "Sin")
    chain = " ".join(f"x{i + 1} = {ops[i % 4]}(x{i})" for i in range(nodes - 2))
    body = f"{chain} t = Transpose(x{nodes - 2}) y = MatMul(t, v)"
    return _save(path, f"g (float[6, 6] x0, float[6] v) => (float[6] y) {{ {body} }}")


def log_of_lse(path: Path, rounds: int, length: int) -> Path:
    """In GradBench's current format."""
    x = np.random.default_rng(rounds).random(length).tolist()
    exchanges = [
        ({"kind": "start", "eval": "lse"}, {"tool": "mine"}),
        ({"kind": "define", "module": "lse"}, {"success": True}),
    ]
    for number in range(rounds):
        call = {"module": "lse", "function": "gradient", "description": f"n={number}"}
        timings = [{"name": "evaluate", "nanoseconds": 1000 + n} for n in range(100)]
        answer = {"success": True, "output": x, "timings": timings}
        exchanges.append(({"kind": "evaluate", **call, "input": {"x": x}}, answer))
        exchanges.append(({"kind": "analysis", "of": len(exchanges) - 1, "valid": True}, {}))
    with path.open("w") as file:
        for number, exchange in enumerate(exchanges):
            for side, content in zip(("message", "response"), exchange, strict=True):
                line = {"elapsed": {"nanoseconds": number}, side: {"id": number, **content}}
                print(json.dumps(line), file=file)
    return path
