"""The diffbench.v1 protocol. `make protos` regenerates the stubs beside this file."""
