"""The goal manager: turns requests of any wording into measurable goals, merges those that are the same, and ranks."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, make_dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from endstop.core.codec import Json, loads
from endstop.core.errors import CodecError, UsageError, suggestion
from endstop.kernel.run import Run
from endstop.patterns.prompts import Prompts, aside, ask_typed

Status = Literal["waiting", "active", "suspended", "achieved", "dropped", "failed", "halted"]

PRIORITIES = {"low": 1, "normal": 2, "high": 3, "critical": 4}
MAX_GOALS = 1000
MAX_NAME_CHARS = 200


@dataclass(frozen=True)
class GoalKind:
    """A goal that the agent may have. `achieved(facts)` measures it, on what is believed of the goal's subject.

    Nothing is done for it unless each fact in `needs` is believed. Of it and a kind in `conflicts`, for one subject,
    only the higher ranked is pursued.
    """

    name: str
    description: str
    achieved: Callable[[Mapping[str, Json]], bool]
    _: KW_ONLY
    priority: str = "normal"
    aliases: Sequence[str] = ()
    needs: Sequence[str] = ()
    conflicts: Sequence[str] = ()


@dataclass(frozen=True)
class Request:
    """A wish as it arrives, from a user, an alert or a rule. `deadline` is ISO 8601, by default in UTC."""

    kind: str
    subject: str
    _: KW_ONLY
    priority: str | None = None
    deadline: str | None = None
    source: str = "user"
    withdrawn: bool = False


@dataclass
class Goal:
    """A goal that the agent has. `setbacks` says why each earlier plan for it was refused or given up."""

    kind: GoalKind
    subject: str
    priority: int
    deadline: float | None
    sources: list[str]
    status: Status = "waiting"
    detail: str = ""
    withdrawn: bool = False
    setbacks: list[str] = field(default_factory=list)

    @property
    def id(self) -> str:
        return f"{self.kind.name}:{self.subject}"

    @property
    def is_open(self) -> bool:
        return self.status in ("waiting", "active", "suspended")

    @property
    def urgency(self) -> tuple[int, float]:
        return -self.priority, float("inf") if self.deadline is None else self.deadline

    def excludes(self, other: "Goal") -> bool:
        clash = other.kind.name in self.kind.conflicts or self.kind.name in other.kind.conflicts
        return clash and self.subject == other.subject


def _plain(name: str) -> str:
    """A name in the form in which it is compared. What parts two numbers is kept, since tank 1-1 is not tank 11."""
    return re.sub(r"(?<=\d)([\W_]+)(?=\d)|[\W_]+", lambda gap: "." if gap[1] else "", name.casefold())


class GoalManager:
    """Turns requests into goals, and ranks them.

    Holds no run's state. With `subjects`, a goal must be about one of them.
    """

    def __init__(self, *kinds: GoalKind, subjects: Sequence[str] = ()) -> None:
        self.kinds = {kind.name: kind for kind in kinds}
        self._names = {_plain(name): kind for kind in kinds for name in (kind.name, *kind.aliases)}
        self._subjects = {_plain(subject): subject for subject in subjects}
        if not kinds or len(self._names) < sum(len({*map(_plain, (k.name, *k.aliases))}) for k in kinds):
            raise UsageError("A goal manager needs kinds of goal, and no two may share a name or an alias.")
        if len(self._subjects) < len(set(subjects)):
            raise UsageError("Two subjects differ only in case or punctuation. Rename one.")
        for kind in kinds:
            _priority(kind.priority)
            if any(isinstance(names, str) for names in (kind.aliases, kind.needs, kind.conflicts)):
                raise UsageError(f"The aliases, needs and conflicts of {kind.name} must each be a list of names.")
            for name in kind.conflicts:
                if name not in self.kinds:
                    raise UsageError(f"{kind.name} conflicts with no kind {name!r}. {suggestion(name, self.kinds)}")

    def normalise(self, request: Request) -> Goal:
        """The goal that a request asks for.

        Raises `UsageError` for a request that is no goal of this agent's. Case and punctuation do not count.
        """
        for name in (request.kind, request.subject, request.source):
            if not (isinstance(name, str) and name.strip() and len(name) <= MAX_NAME_CHARS):
                raise UsageError(f"A request's kind, subject and source are texts of 1 to {MAX_NAME_CHARS} characters.")
        if not (kind := self._names.get(_plain(request.kind))):
            raise UsageError(f"There is no goal {request.kind!r}. {suggestion(request.kind, self.kinds)}")
        subject = self._subjects.get(_plain(request.subject)) if self._subjects else " ".join(request.subject.split())
        if not subject:
            known = self._subjects.values()
            raise UsageError(f"There is no subject {request.subject!r}. {suggestion(request.subject, known)}")
        if not isinstance(request.withdrawn, bool):
            raise UsageError("A request's `withdrawn` is true or false.")
        priority = _priority(kind.priority if request.priority is None else request.priority)
        deadline = None if request.deadline is None else _seconds(request.deadline)
        return Goal(kind, subject, priority, deadline, [request.source], withdrawn=request.withdrawn)

    def add(self, goals: dict[str, Goal], request: Request) -> Goal:
        """Add a goal.

        A goal that is asked for again keeps the higher priority and the earlier deadline, if it is open.
        """
        new = self.normalise(request)
        if new.id not in goals and len(goals) >= MAX_GOALS:
            raise UsageError(f"A turn holds at most {MAX_GOALS} goals.")
        goal = goals.setdefault(new.id, new)
        if goal.is_open:
            goal.withdrawn = new.withdrawn
        if goal.is_open and not new.withdrawn:
            goal.priority = max(goal.priority, new.priority)
            goal.deadline = min((each for each in (goal.deadline, new.deadline) if each is not None), default=None)
            goal.sources = list(dict.fromkeys([*goal.sources, *new.sources]))
        return goal

    def rank(self, goals: Mapping[str, Goal]) -> list[Goal]:
        """The open goals: by priority, then deadline, then arrival."""
        return sorted((goal for goal in goals.values() if goal.is_open), key=lambda goal: goal.urgency)

    async def read(self, run: Run, task: str, say: Prompts) -> list[Request]:
        """The requests in a task.

        A task in JSON, one request or a list, is taken as it stands. The model puts any other into requests.
        """
        try:
            given = loads(task)
        except (CodecError, ValueError):
            given = None
        if isinstance(given, dict | list):
            return [_request(each) for each in (given if isinstance(given, list) else [given])]
        subject = Literal[tuple(self._subjects.values())] if self._subjects else str
        wish = make_dataclass("Goal", [("kind", Literal[tuple(self.kinds)]), ("subject", subject)])
        wishes: Any = make_dataclass("Goals", [("goals", list[wish])])  # type: ignore[valid-type]
        kinds = "\n".join(f"- {kind.name}: {kind.description}" for kind in self.kinds.values())
        subjects = ", ".join(self._subjects.values()) or "any"
        found = await ask_typed(aside(run), say("goals", task=task, kinds=kinds, subjects=subjects), wishes)
        return [Request(each.kind, each.subject) for each in found.goals]


def _request(given: Json) -> Request:
    try:
        return Request(**given)
    except TypeError:
        fields = ", ".join(Request.__dataclass_fields__)
        raise UsageError(f"A request is an object with a kind and a subject. Its only keys are: {fields}.") from None


def _priority(name: object) -> int:
    if not isinstance(name, str) or _plain(name) not in PRIORITIES:
        raise UsageError(f"There is no priority {str(name)[:50]!r}. Expected one of: {', '.join(PRIORITIES)}.")
    return PRIORITIES[_plain(name)]


def _seconds(deadline: str) -> float:
    try:
        moment = datetime.fromisoformat(deadline)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"The deadline {str(deadline)[:50]!r} is no time. Write it as 2030-01-31T17:00Z.") from None
