"""What a diagnosis holds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One failure that was found in a run.

    `evidence` is quoted from message `step`. `began` is the step where the trouble started, at or before that.

    `detector` is a detector's name or "judge", and `guard` is what would have prevented the fault.
    """

    mode: str
    step: int
    agent: str
    evidence: str
    reason: str
    guard: str
    detector: str
    began: int


@dataclass(frozen=True)
class Blame:
    """The likeliest agent and step at fault. It is a lead for a reader, and is often wrong."""

    agent: str
    step: int
    reason: str


@dataclass(frozen=True)
class Diagnosis:
    """All that was found in one run.

    `assessed` maps a mode to what looked for it. Every other mode is in `not_assessed`, with the reason.

    An assessed mode with no finding may still be there: a detector sees only one way in which a mode shows.
    `blame` is `None` for a run labelled as a success. `discarded` counts a judge's claims whose quotes were false.
    """

    id: str
    succeeded: bool | None
    findings: tuple[Finding, ...]
    blame: Blame | None
    assessed: dict[str, tuple[str, ...]]
    not_assessed: dict[str, str]
    discarded: int = 0
    judge_error: str = ""
