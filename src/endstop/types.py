"""The types of what Endstop hands back, for annotations. Read them; do not construct them."""

from endstop.core.effects import Checked, Preview
from endstop.core.graphs import Node
from endstop.core.model import ToolSpec
from endstop.core.transcript import Transcript
from endstop.journal.transfer import Moved
from endstop.kernel.ledger import CallRecord
from endstop.kernel.saga import Saga
from endstop.runtime.runs import HourTotal, RunDetail, RunInfo, RunPage, Verified
from endstop.runtime.upkeep import Swept

__all__ = [
    "CallRecord", "Checked", "HourTotal", "Moved", "Node", "Preview", "RunDetail", "RunInfo", "RunPage", "Saga",
    "Swept", "ToolSpec", "Transcript", "Verified",
]  # fmt: skip
