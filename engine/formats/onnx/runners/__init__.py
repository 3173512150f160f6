"""Runs the ONNX nodes that we have no definition for, or that the user wants on onnxruntime."""
