"""What `check` gives."""

from dataclasses import dataclass
from typing import Literal

from endstop.core.codec import Json
from endstop.policy.ir import Policy
from endstop.proof.example_runs import Story

Verdict = Literal["proved", "refuted", "unknown"]
FindingKind = Literal[
    "dead-tool",
    "never-fails",
    "cannot-evaluate",
    "cannot-finish",
    "dead-end",
    "can-halt",
    "vacuous",
    "prefix-test",
    "disagrees",
    "unsettled",
]


def story_json(story: Story | None) -> dict[str, Json]:
    return story.to_json() if story else {"context": {}, "trace": []}


@dataclass(frozen=True)
class PropertyResult:
    """The verdict on one property.

    `story` is a counterexample, or a witness for `possible`. With `unknown`, none has up to `depth` calls.
    """

    verdict: Verdict
    claim: str
    story: Story | None = None
    depth: int | None = None

    def to_json(self) -> dict[str, Json]:
        return {"verdict": self.verdict, "claim": self.claim, "depth": self.depth, **story_json(self.story)}


@dataclass(frozen=True)
class Finding:
    """A likely mistake in a policy.

    `subject` is a tool, `tool.rule`, `finish.rule` or a property. `path` is its file, if that is an included one.
    """

    kind: FindingKind
    subject: str
    message: str
    line: int = 0
    story: Story | None = None
    path: str = ""

    def to_json(self) -> dict[str, Json]:
        fields = {"kind": self.kind, "subject": self.subject, "message": self.message, "line": self.line}
        return fields | {"path": self.path} | story_json(self.story)


@dataclass(frozen=True)
class Report:
    """The verdicts and the findings of `check`."""

    policy: Policy
    properties: dict[str, PropertyResult]
    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        """Whether every property is proved."""
        return all(result.verdict == "proved" for result in self.properties.values())

    @property
    def dead_tools(self) -> list[str]:
        return [finding.subject for finding in self.findings if finding.kind == "dead-tool"]

    def to_json(self) -> dict[str, Json]:
        return {
            "policy": self.policy.name,
            "properties": {name: result.to_json() for name, result in self.properties.items()},
            "dead_tools": self.dead_tools,
            "findings": [finding.to_json() for finding in self.findings],
        }
