"""The types of what Endstop hands back, for annotations. Read them; do not construct them."""

from endstop.core.effects import Checked, Preview
from endstop.core.model import ToolSpec
from endstop.core.note_graphs import Node
from endstop.core.transcript import Transcript
from endstop.gate.calls import CallRecord
from endstop.journal.transfer import Moved
from endstop.kernel.saga import Saga
from endstop.runtime.operator.changes import OperatorChange
from endstop.runtime.operator.explanation import Explanation, RuleResult, Signature
from endstop.runtime.operator.halts import Halt
from endstop.runtime.operator.retention import Swept
from endstop.runtime.operator.search import Match
from endstop.runtime.operator.shadow import Difference, Shadow, ShadowReport
from endstop.runtime.operator.state import State, StateValue
from endstop.runtime.run_info import HourTotal, RunDetail, RunInfo, RunPage, Verified

__all__ = [
    "CallRecord", "Checked", "Difference", "Explanation", "Halt", "HourTotal", "Match", "Moved", "Node",
    "OperatorChange", "Preview", "RuleResult", "RunDetail", "RunInfo", "RunPage", "Saga", "Shadow", "ShadowReport",
    "Signature", "State", "StateValue", "Swept", "ToolSpec", "Transcript", "Verified",
]  # fmt: skip
