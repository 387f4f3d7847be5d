"""Interoperability: checkpoint import and ONNX export."""
