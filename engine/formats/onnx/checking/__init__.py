"""Will onnxruntime load the model, and if not, why not? Start at `verdict.py`."""
