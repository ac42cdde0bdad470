"""ONNX graphs as plain values: operators, generators and the judge. No I/O and no gRPC."""
