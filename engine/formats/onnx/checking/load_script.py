"""Loads a model on onnxruntime, and runs nothing: `python load_script.py MODEL PROVIDER`.

It is a script, so that the child process need not import onnx and graphdbg's ops first.
"""

import os
import sys

if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.add_session_config_entry("session.disable_prepacking", "1")  # It would read weights.
    onnxruntime.InferenceSession(sys.argv[1], options, [sys.argv[2]], enable_fallback=0)
