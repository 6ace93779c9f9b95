"""What went wrong: a call, a description, or both."""

from __future__ import annotations

import os
from dataclasses import KW_ONLY, dataclass, field

from endstop.core.codec import Json
from endstop.core.errors import UsageError
from endstop.traces import read_traces

MAX_DESCRIPTION = 2000


@dataclass(frozen=True)
class Incident:
    """Something that went wrong. `run` and `number` say where the call was recorded, if it was."""

    description: str = ""
    _: KW_ONLY
    tool: str = ""
    args: dict[str, Json] = field(default_factory=dict)
    run: str = ""
    number: int = 0

    def __post_init__(self) -> None:
        if self.args and not self.tool:
            raise UsageError("An incident with arguments needs the name of their tool.")
        if not (self.description.strip() or self.tool):
            raise UsageError("An incident needs a description, a call, or both.")
        if len(self.description) > MAX_DESCRIPTION:
            raise UsageError(
                f"A description has at most {MAX_DESCRIPTION:,} characters, and this has {len(self.description):,}. "
                "Say only what was done."
            )

    @classmethod
    def recorded(
        cls, path: str | os.PathLike[str], run: str, number: int | None = None, *, description: str = ""
    ) -> Incident:
        """Call `number`, from 1, of a run in a journal or any file of traces. A run of one call needs no number."""
        trace = next((trace for trace in read_traces(path) if trace.id == run), None)
        if trace is None:
            raise UsageError(f"There is no run {run!r} there. `endstop traces --calls FILE` lists the runs.")
        if number is None and len(trace.calls) == 1:
            number = 1
        if number is None or not 1 <= number <= len(trace.calls):
            listed = ", ".join(f"{at} {call.tool}" for at, call in enumerate(trace.calls[:30], 1)) or "it made none"
            raise UsageError(f"Give the number of one of the calls of {run!r}: {listed}.")
        call = trace.calls[number - 1]
        return cls(description, tool=call.tool, args=call.args, run=run, number=number)
