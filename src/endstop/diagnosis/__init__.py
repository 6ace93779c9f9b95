"""Why agents fail: MAST's failure modes, found in recorded runs by `diagnose` and in live ones by `Watch`."""

from endstop.diagnosis.failure_modes import MODES, Mode
from endstop.diagnosis.findings import Blame, Diagnosis, Finding
from endstop.diagnosis.live import Watch
from endstop.diagnosis.report import diagnose

__all__ = ["MODES", "Blame", "Diagnosis", "Finding", "Mode", "Watch", "diagnose"]
