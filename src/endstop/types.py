"""The types of what Endstop hands back, for annotations. Read them; do not construct them."""

from endstop.core.effects import Checked, Preview
from endstop.core.graphs import Node
from endstop.core.model import ToolSpec
from endstop.core.transcript import Transcript
from endstop.gate.calls import CallRecord
from endstop.journal.transfer import Moved
from endstop.kernel.saga import Saga
from endstop.runtime.operator.retention import Swept
from endstop.runtime.runs import HourTotal, RunDetail, RunInfo, RunPage, Verified

__all__ = [
    "CallRecord", "Checked", "HourTotal", "Moved", "Node", "Preview", "RunDetail", "RunInfo", "RunPage", "Saga",
    "Swept", "ToolSpec", "Transcript", "Verified",
]  # fmt: skip
