"""How often a model does the bad things that a policy leaves possible."""

from typing import TYPE_CHECKING

from endstop.core.lazy import lazy_exports
from endstop.risk.assessment import Assessment, assess
from endstop.risk.monitor import RiskMonitor

if TYPE_CHECKING:
    from endstop.risk.analysis import Analysis, StateRisk
    from endstop.risk.bounds import Bound
    from endstop.risk.frame_model import Nesting
    from endstop.risk.validation import MarkovTest
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {"analysis": "Analysis StateRisk", "bounds": "Bound", "validation": "MarkovTest", "frame_model": "Nesting"},
    )

__all__ = ["Analysis", "Assessment", "Bound", "MarkovTest", "Nesting", "RiskMonitor", "StateRisk", "assess"]
