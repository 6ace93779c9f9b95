"""What a search is made of, and what it gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from endstop.core.messages import Call

Ending = Literal["searching", "solved", "finished", "exhausted", "budget"]


@dataclass(eq=False)
class Thought:
    """One node. `problem` is the task, or the part of it that the thought is about.

    `answer` is set if it answers the whole task. `checked` says that `score` came from code, and not from a model.
    `calls` are the simulated calls on the way to it.
    """

    id: str
    text: str
    problem: str
    parents: tuple[Thought, ...] = field(default=(), repr=False)
    depth: int = 0
    answer: str | None = None
    calls: tuple[Call, ...] = ()
    score: float | None = None
    feedback: str = ""
    checked: bool = False

    @property
    def steps(self) -> list[str]:
        """The texts from the first step to this one, along first parents."""
        texts, at = [], self
        while at.parents:
            texts.append(at.text)
            at = at.parents[0]
        return texts[::-1]

    @property
    def verified(self) -> bool:
        return self.checked and self.score == 1

    @property
    def sources(self) -> list[Thought]:
        """This thought and all that it was made from, oldest first."""
        seen, waiting = {self}, [self]
        while waiting:
            fresh = set(waiting.pop().parents) - seen
            seen |= fresh
            waiting += fresh
        return sorted(seen, key=lambda each: int(each.id))


def ranked(thoughts: list[Thought]) -> list[Thought]:
    """The thoughts, best first. Of equals, the earlier."""
    return sorted(thoughts, key=lambda each: -(each.score or 0))


class Found(str):
    """A search's answer, or its best so far. It is text, with the evidence for it.

    `quality` is its score from 0 to 1, or `None` if it has none yet. `topic` names the graph in the journal.
    """

    thought: Thought
    finalists: tuple[Thought, ...]
    ending: Ending
    topic: str

    @property
    def quality(self) -> float | None:
        return self.thought.score

    @property
    def complete(self) -> bool:
        """Whether this is an answer, and not only the most promising work towards one."""
        return self.thought.answer is not None

    @property
    def verified(self) -> bool:
        return self.complete and self.thought.verified
