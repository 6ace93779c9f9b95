"""What a person can say about something pending."""

from dataclasses import dataclass
from typing import ClassVar

from endstop.core.codec import Json


@dataclass(frozen=True)
class Approve:
    """Let one call run, once."""

    tag: ClassVar[str] = "approve"
    by: str


@dataclass(frozen=True)
class Reject:
    """Refuse a call, or decline a question. The model reads `reason`. An expiry is a rejection by nobody."""

    tag: ClassVar[str] = "reject"
    by: str
    reason: str = ""

    def describe(self, role: str) -> str:
        if not self.by:
            return f"The {role}'s approval expired."
        return f"The {role} rejected it" + (f": {self.reason}" if self.reason else ".")


@dataclass(frozen=True)
class Answer:
    """Reply to a question."""

    tag: ClassVar[str] = "answer"
    text: str
    by: str = ""


@dataclass(frozen=True)
class Resolve:
    """Say whether a call in doubt happened, and with what result. One that did not happen is tried again."""

    tag: ClassVar[str] = "resolve"
    done: bool
    result: Json = None
    by: str = ""


Decision = Approve | Reject | Answer | Resolve

FITTING: dict[str, tuple[type, ...]] = {
    "approval": (Approve, Reject),
    "question": (Answer, Reject),
    "doubt": (Resolve,),
}
