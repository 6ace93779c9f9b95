"""The one place that imports onnxruntime, which would otherwise report its use to its makers."""

import os
from pathlib import Path
from typing import Any


def open_session(model: str | Path, *, threads: int = 0) -> Any:
    """Load a model to run on the CPU. With no number of `threads`, onnxruntime chooses."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import; the call below comes too late for the first event
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    options.log_severity_level = 4  # errors are raised as well
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
