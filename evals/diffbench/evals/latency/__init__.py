"""Compile time, warm latency and peak memory of ONNX models. docs/latency.md gives the method."""

from diffbench.evals.latency.trials import Latency

__all__ = ["Latency"]
