"""What `Runs` gives back about runs: list entries, details, pages, totals and the results of verifying."""

from dataclasses import dataclass
from datetime import datetime

from endstop.core.outcome import Pending, Usage, micros


@dataclass(frozen=True)
class RunInfo:
    """A run in a list.

    `status` is a why-stopped code, `queued`, `running`, `erased`, or `gated` for a run that a `Gate` keeps.

    `title` is how its first task begins. In a list, the figures are those of its last start or stop.
    """

    run_id: str
    agent: str
    status: str
    created: datetime
    updated: datetime
    title: str
    cost: float
    steps: int
    denials: int

    @property
    def cursor(self) -> str:
        """This run's place in a list, for `Runs.list(after=...)`."""
        return f"{micros(self.created)}:{self.run_id}"


@dataclass(frozen=True)
class RunDetail(RunInfo):
    """A run with its usage and what it waits for.

    `turns` counts the user's messages, with the task and any that waits for a worker.
    """

    detail: str
    usage: Usage
    pending: tuple[Pending, ...]
    turns: int


@dataclass(frozen=True)
class RunPage:
    """One page of runs.

    Give `next` as `after` for the page that follows. Only its absence ends a list: a page before may be empty.
    """

    runs: tuple[RunInfo, ...]
    next: str | None


@dataclass(frozen=True)
class HourTotal:
    """Runs that began in the hour from `start`, and the denials and cost of those that stopped or paused in it."""

    start: datetime
    runs: int
    denials: int
    cost: float


@dataclass(frozen=True)
class Verified:
    """One stream. Keep `head` elsewhere: only against it does a deleted tail show. `problem` is "" if all is well."""

    stream: str
    events: int
    head: str
    problem: str = ""
