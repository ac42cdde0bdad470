"""Write and serve a tool or an eval, or drive a bench from Python.

Nothing is imported here, so that a command which needs no gRPC does not pay for it.
"""
