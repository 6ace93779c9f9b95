"""What a person can say about something pending."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from endstop.core.codec import Json


@dataclass(frozen=True, slots=True)
class Approve:
    """Let one call run, once. `args` replaces the arguments that it names, and the call then faces the rules again."""

    tag: ClassVar[str] = "approve"
    by: str
    _: KW_ONLY
    args: dict[str, Json] | None = None


@dataclass(frozen=True, slots=True)
class Reject:
    """Refuse a call, or decline a question. The model reads `reason`. An expiry is a rejection by nobody."""

    tag: ClassVar[str] = "reject"
    by: str
    reason: str = ""

    def describe(self, role: str) -> str:
        if not self.by:
            return f"The {role}'s approval expired."
        return f"The {role} rejected it" + (f": {self.reason}" if self.reason else ".")


@dataclass(frozen=True, slots=True)
class Answer:
    """Reply to a question."""

    tag: ClassVar[str] = "answer"
    text: str
    _: KW_ONLY
    by: str = ""


@dataclass(frozen=True, slots=True)
class Resolve:
    """Say whether a call in doubt happened, and with what result. One that did not happen is tried again."""

    tag: ClassVar[str] = "resolve"
    done: bool
    result: Json = None
    _: KW_ONLY
    by: str = ""


Decision = Approve | Reject | Answer | Resolve

FITTING: dict[str, tuple[type, ...]] = {
    "approval": (Approve, Reject),
    "question": (Answer, Reject),
    "doubt": (Resolve,),
}
