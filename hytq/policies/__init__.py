"""Acting, in NumPy and in ONNX."""
