import builtins
import os
import re
from pathlib import Path
from unittest.mock import Mock

import endstop
from endstop.models.onnx_sessions import open_session


def test_telemetry_is_off_before_onnxruntime_is_imported(monkeypatch):
    seen = []
    with monkeypatch.context() as patch:
        patch.delenv("ORT_DISABLE_TELEMETRY")
        runtime = Mock()
        patch.setattr(builtins, "__import__", lambda *_: seen.append(os.getenv("ORT_DISABLE_TELEMETRY")) or runtime)
        open_session("model.onnx")
    assert seen == ["1"]


def test_no_other_module_imports_it():
    sources = Path(endstop.__file__).parent.rglob("*.py")
    importers = [path.name for path in sources if re.search(rb"(import|from) onnxruntime", path.read_bytes())]
    assert importers == ["onnx_sessions.py"]
