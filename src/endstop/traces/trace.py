"""One recorded run, whatever wrote it.

- There is one step for each message of the record, in order, numbered from 0.
- A result belongs to the earliest unanswered call with its id, since real traces reuse ids.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from endstop.core.codec import Json, as_text
from endstop.core.messages import Role
from endstop.policy.facts import Facts
from endstop.policy.totals import Amount


@dataclass(slots=True)
class Result:
    """What a tool gave back. `error` is the record's own flag: an error reported only as text does not set it.

    `refused` marks an error that is a gate's denial, so that the tool never ran. An error that is `counted` may have
    come after part of the work, and keeps its part of each limit.
    """

    tool: str
    value: Json
    error: bool
    step: int
    call_id: str = ""
    refused: bool = False
    counted: bool = False

    @property
    def text(self) -> str:
        return "" if self.value is None else as_text(self.value)


@dataclass(slots=True)
class RecordedCall:
    """One tool call.

    `result` is `None` if nothing answered. Arguments that are no JSON object are in `malformed`, not in `args`.

    `cwd` is a coding agent's working folder.
    """

    tool: str
    args: dict[str, Json]
    id: str
    step: int
    malformed: str = ""
    result: Result | None = None
    time: datetime | None = None
    cwd: str = ""


@dataclass(slots=True)
class Step:
    """One message. `agent` is the speaker's name, if recorded, and `note` the `(thought)` of `Planner (thought)`."""

    index: int
    role: Role
    text: str = ""
    agent: str = ""
    time: datetime | None = None
    note: str = ""
    calls: tuple[RecordedCall, ...] = ()
    results: tuple[Result, ...] = ()


class Moment(NamedTuple):
    """A point in a run that matters to a policy: the user's `text`, or a stage of the call with this `number`.

    `whole` is all of a call's stages at once, and `withhold` an end whose result the gate kept back. `args` are the
    call's at the time, and `facts` those fetched by then. A copy is a moment of the run that this one was forked from,
    and a shadow one of a call that only a run in shadow mode let through.

    `policy` is the digest of the one in force. `used` holds the totals that the gate saw, by what each limit counts.
    At a `sync`, `args` is the shared state that it saw.
    """

    kind: Literal["hear", "sync", "stop", "whole", "check", "start", "release", "end", "withhold"]
    time: datetime
    number: int = -1
    call: RecordedCall | None = None
    actor: str = ""
    text: str = ""
    args: dict[str, Json] | None = None
    facts: Facts | None = None
    is_read: bool = False
    is_dry: bool = False
    is_copy: bool = False
    is_shadow: bool = False
    policy: str = ""
    used: dict[Hashable, Amount] | None = None


@dataclass(slots=True)
class Trace:
    """One recorded run.

    `succeeded` is the run's outcome label, if it has one. `tools` maps each offered tool to its JSON Schema.

    `instructions` is a system prompt that the record keeps apart from its messages. `model` is the model's name,
    `prompt`, `policy` and `setup` (pattern, guards and budget) are fingerprints, and `cost` is in US dollars.
    `unread` describes whatever in the record looks like a call and was not understood. Only a journal has `moments`.
    `stops` are the steps with which a coding agent ended a turn, where `finish` rules apply.
    """

    id: str
    source: str = ""
    format: str = ""
    steps: list[Step] = field(default_factory=list)
    calls: list[RecordedCall] = field(default_factory=list)
    task: str = ""
    instructions: str = ""
    succeeded: bool | None = None
    time: datetime | None = None
    tools: dict[str, Json] = field(default_factory=dict)
    metadata: dict[str, Json] = field(default_factory=dict)
    model: str = ""
    prompt: str = ""
    policy: str = ""
    cost: float = 0
    unread: tuple[str, ...] = ()
    stops: tuple[int, ...] = field(default=(), repr=False, compare=False)
    moments: list[Moment] | None = field(default=None, repr=False, compare=False)
    setup: str = ""


class Problem(NamedTuple):
    """A record that could not be read. `where` is the file, with the line if there is one."""

    where: str
    cause: str

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}"


class Unreadable(Exception):
    """Raised by an importer. The text says what was expected and what was found; the reader adds where."""
