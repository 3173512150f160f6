"""The rules that infer the shapes of ONNX nodes."""
