"""Writing a surrogate for use outside Python: as C, as an FMU, or as ONNX."""
