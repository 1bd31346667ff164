"""A policy as a file for another runtime: ONNX, or C."""
