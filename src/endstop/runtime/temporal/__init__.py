"""Runs on many machines. The journal stays the source of truth: Temporal only says who works on a run, and when.

Nothing but an agent's name, a run's id and a number of seconds is ever sent to it.
"""

from importlib.util import find_spec

from endstop.core.errors import missing_extra

if find_spec("temporalio") is None:
    raise missing_extra("temporal", "Working with Temporal")

from endstop.runtime.temporal.dispatcher import Dispatcher, TemporalError
from endstop.runtime.temporal.worker import work

__all__ = ["Dispatcher", "TemporalError", "work"]
