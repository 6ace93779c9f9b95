"""How often a model does the bad things that a policy leaves possible."""

from endstop.risk.assessment import Assessment, assess
from endstop.risk.monitor import RiskMonitor

__all__ = ["Assessment", "RiskMonitor", "assess"]
