"""What members say to each other. A model gives the payload and its choices; the engine fills in all the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from endstop.core.codec import Json, as_text, digest, dumps, jsonable, restore
from endstop.core.errors import UsageError
from endstop.core.results import ToolResult
from endstop.gate.calls import CallRecord
from endstop.teams.protocol import ALL

TOPIC = "conversation"
VERSION = 1

_QUOTED_CHARS = 300
_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}  # which JSON leaves as they are


def quoted(value: Json) -> str:
    """One line of JSON, so that nothing in it can pass for another message or for a status report."""
    return dumps(value).translate(_BREAKS)


def visible(result: ToolResult) -> ToolResult:
    """A call's result as other members may see it.

    A result that a person had to clear is not passed on, since the call's record does not hold their decision.
    """
    return result.withheld("It was for one role's eyes.") if result.review else result


@dataclass(frozen=True)
class Attempt:
    """A tool call, as the journal has it. `result` is a digest: what a tool gave stays with the role that asked."""

    id: str
    tool: str
    args: dict[str, Json]
    status: str
    error: str
    result: str
    wrote: bool

    @classmethod
    def of(cls, call: CallRecord) -> "Attempt":
        assert call.result
        result = visible(call.result)
        error = "" if result.happened else result.reason[:_QUOTED_CHARS]
        return cls(call.id, call.tool, call.args, result.status, error, digest(result.value), call.wrote)

    @property
    def failed(self) -> bool:
        return self.status in ("failed", "denied")


def has_unresolved_failure(calls: Sequence[Attempt]) -> bool:
    """Whether the last call of some tool did not go through."""
    return any({call.tool: call.failed for call in calls}.values())


def report(calls: Sequence[Attempt]) -> list[Json]:
    return [{"tool": it.tool, "status": it.status} | ({"error": it.error} if it.failed else {}) for it in calls]


@dataclass(frozen=True)
class Post:
    """One message. `evidence` holds ids of messages, `call:ID` and `fact:NAME`; `decision` is a message's id.

    `calls` are those of the turn that it ends, and `reported` says whether its readers are shown them.
    """

    id: str
    role: str
    act: str
    to: str
    payload: str
    evidence: tuple[str, ...] = ()
    decision: str = ""
    confidence: float | None = None
    facts: dict[str, Json] = field(default_factory=dict)
    calls: tuple[Attempt, ...] = ()
    reported: bool = True
    public: bool = False
    blind: bool = False

    def reaches(self, role: str) -> bool:
        return self.public or self.to == ALL or role in (self.role, self.to)

    def shown_to(self, role: str) -> dict[str, Json]:
        sender = "(hidden)" if self.blind and role != self.role else self.role
        line: dict[str, Json] = {"id": self.id, "from": sender, "to": self.to, "act": self.act, "payload": self.payload}
        more = {"evidence": list(self.evidence), "decision": self.decision}
        more |= {"status": report(self.calls) if self.reported else []}
        return line | {key: value for key, value in more.items() if value}

    def node(self, conversation: str, parents: Sequence[str]) -> dict[str, Json]:
        return {
            "version": VERSION,
            "id": f"{conversation}:{self.id}",
            "parents": list(parents),
            "label": f"{self.role} → {self.to}: {self.act}",
            "score": self.confidence,
            "status": "failed" if self.act in ("failed", "preempted") or has_unresolved_failure(self.calls) else "ok",
            "message": jsonable(self),
        }

    @classmethod
    def from_node(cls, data: dict[str, Json]) -> "Post":
        if data.get("version") != VERSION:
            raise UsageError(
                f"The message {data.get('id')} is in format {data.get('version')}, and this Endstop reads {VERSION}. "
                "Upgrade Endstop."
            )
        return restore(cls, data["message"])


def normalised(payload: Json) -> str:
    """A payload in the form in which it is compared.

    Equal for payloads that differ only in case, spacing and a last full stop.
    """
    return " ".join(as_text(payload).casefold().split()).removesuffix(".")
