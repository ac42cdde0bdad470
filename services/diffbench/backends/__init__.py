"""ONNX compilers as tools, each run in supervised worker processes.

`memory`, `processes`, `pool` and `supervisor` run in the service. Every other module also runs in
workers, whose interpreter may be Python 3.10 with only NumPy, onnx and the compiler installed.
"""
