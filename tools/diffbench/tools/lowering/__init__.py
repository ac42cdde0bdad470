"""Writes an ONNX model as the JAX or PyTorch calls that a user would write, and runs them."""
