"""From what a task needs to the weakest class that can do it, and a first policy of that class."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from endstop.core.codec import Json
from endstop.core.errors import PolicyError, UsageError, suggestion
from endstop.policy import parse_policy
from endstop.sizing.agents import classify
from endstop.sizing.classes import Construct, Kind

HISTORY = 4

_NAME = re.compile(r"[A-Za-z_]\w{0,57}", re.ASCII)
_NOTE_TOOLS = {"recall": "read", "remember": "idempotent"}
_FINITE = "All that the task must keep has finitely many values, and no sub-task holds itself."


@dataclass(frozen=True)
class Recommendation:
    """The weakest class that can do a task.

    `policy` is a policy's text, and `history` the value for `Agent(history=)` that keeps the agent in its class.
    """

    kind: Kind
    deciding: tuple[Construct, ...]
    history: int | None
    policy: str

    @property
    def why(self) -> str:
        return " ".join(f"{each.name}: {each.why}" for each in self.deciding) or _FINITE

    def to_json(self) -> dict[str, Json]:
        return {"class": self.kind, "why": self.why, "history": self.history, "policy": self.policy}


def recommend(
    name: str,
    *,
    reads: Sequence[str] = (),
    writes: Sequence[str] = (),
    confirm: Sequence[str] = (),
    slots: Mapping[str, str] | None = None,
    subtasks: Mapping[str, Sequence[str]] | None = None,
    notes: bool = False,
) -> Recommendation:
    """The weakest class that meets a task's requirements.

    - `reads`, `writes`: the tools. A person must approve each call of those in `confirm`.
    - `slots`: what must be settled before any write, as names with their types.
    - `subtasks`: the tools of each, and the sub-tasks that it may open, which can include itself.
    - `notes`: whether the agent must gather any amount of material, and come back to any part of it.
    """
    if any(isinstance(each, str) for each in (reads, writes, confirm, *(subtasks or {}).values())):
        raise UsageError("Tools are given as lists of names, as in reads=['search'].")
    task = _Task(reads, writes, confirm, dict(slots or {}), dict(subtasks or {}), notes)
    task.check()
    body = "\n".join(["endstop: 1", f"name: {json.dumps(name)}", *task.lines(), ""])
    try:
        found = classify(parse_policy(body, path="the starter policy"), stores=["remember"] if notes else [])
    except PolicyError as error:
        raise UsageError(f"These requirements make no policy. {error}") from None
    history = None if found.kind == "turing-complete" else HISTORY
    advice = f"Run it with Agent(history={history}) and the default pattern" if history else "Give the agent a budget"
    header = f"# A starting point for a {found.kind} agent. {advice}.\n# Add each tool's arguments and rules.\n"
    return Recommendation(found.kind, found.deciding, history, header + body)


@dataclass(frozen=True)
class _Task:
    reads: Sequence[str]
    writes: Sequence[str]
    confirm: Sequence[str]
    slots: dict[str, str]
    subtasks: dict[str, Sequence[str]]
    notes: bool

    @property
    def tools(self) -> list[str]:
        return [*self.reads, *self.writes, *(_NOTE_TOOLS if self.notes else ()), *(f"set_{it}" for it in self.slots)]

    def check(self) -> None:
        names = [*self.tools, *self.subtasks]
        if not (self.reads or self.writes):
            raise UsageError("A task needs at least one tool. Name those that read, and those that write.")
        for name in (*self.slots, *names):
            if not _NAME.fullmatch(name):
                raise UsageError(f"{name!r} cannot be a name here. Use up to 58 letters, digits and _.")
            if names.count(name) > 1:
                raise UsageError(f"{name} is named twice among the tools and sub-tasks. Give it once.")
        for name in self.confirm:
            if name not in self.writes:
                raise UsageError(f"{name!r} needs confirming, but is not a write. {suggestion(name, self.writes)}")
        for name in (name for listed in self.subtasks.values() for name in listed if name not in names):
            raise UsageError(f"A sub-task uses {name!r}, which is no tool or sub-task. {suggestion(name, names)}")

    def lines(self) -> Iterator[str]:
        if self.slots:
            yield "\nstate:"
            yield from (f"  {name}: {_scalar(f'{kind} | None = None')}" for name, kind in self.slots.items())
        yield "\ntools:"
        effects = dict.fromkeys(self.reads, "read") | (_NOTE_TOOLS if self.notes else {})
        yield from (f"  {name}:\n    effect: {effect}" for name, effect in effects.items())
        for name, kind in self.slots.items():
            yield f"  set_{name}:\n    effect: idempotent\n    args:\n      value: {_scalar(kind)}"
            yield f"    after: {name} = args.value"
        for name in self.writes:
            yield from self._write(name)
        yield from self._frames() if self.subtasks else ()
        yield "\nprove:"
        for name in self.confirm:
            yield f'  {name}-is-confirmed:\n    whenever: {name}\n    always: approved("user")'
        yield from (f"  can-{name}:\n    possible: called({name})" for name in self.writes or self.reads)

    def _write(self, name: str) -> Iterator[str]:
        yield f"  {name}:\n    effect: write"
        if self.slots:
            yield from ("    args:", *(f"      {slot}: {_scalar(kind)}" for slot, kind in self.slots.items()))
            yield from ("    require:", *(f"      settled-{slot}: args.{slot} == {slot}" for slot in self.slots))
        if name in self.confirm:
            yield '    approve:\n      user: "True"'

    def _frames(self) -> Iterator[str]:
        used = {name for listed in self.subtasks.values() for name in listed}
        first = [name for name in self.tools if name not in used]
        reached: list[str] = []
        for top in sorted(self.subtasks, key=lambda name: name in used):
            if top not in reached:
                first.append(top)
                reached.append(top)
                for name in reached:
                    reached += [each for each in self.subtasks.get(name, ()) if each not in reached]
        yield f"\nframes:\n  main:\n    tools: [{', '.join(first)}]"
        for name, listed in self.subtasks.items():
            yield f"  {name}:\n    tools: [{', '.join(listed)}]"
            yield "    enter:\n      args: {task: str}\n    leave:\n      args: {answer: str}"


def _scalar(text: str) -> str:
    """Write a value so that YAML reads it back, whatever it holds."""
    return text if re.fullmatch(r"""\w[\w\[\]"', |=-]*""", text) else json.dumps(text)
