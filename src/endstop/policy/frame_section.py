"""Reads the `frames` of a policy file, and checks that no rule reaches into another frame."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from endstop.core.errors import suggestion
from endstop.policy.document import Node
from endstop.policy.frames import MAIN, callers, stack_move
from endstop.policy.ir import Expr, Policy, SubTask, mentioned
from endstop.policy.wildcards import covers, is_pattern

MAX_FRAMES = 64

_NAME = re.compile(r"[A-Za-z_]\w{0,57}", re.ASCII)  # with `leave_`, the 64 characters that providers allow a tool
_KEYS = ("about", "instructions", "tools", "state", "enter", "leave")
_BOUNDARY_KEYS = ("args", "require", "approve", "before", "after")


class FrameSection:
    """Reads the `frames` section.

    `boundaries` holds the entries of the tools that enter and leave, and `locals` each frame's `state`.
    """

    def __init__(self, section: Node, tools: Mapping[str, Node]) -> None:
        self._section, self._nodes = section, section.entries()
        if MAIN not in self._nodes or len(self._nodes) > MAX_FRAMES:
            raise section.error(f"`frames` needs `{MAIN}`, where a run starts, and holds at most {MAX_FRAMES} frames")
        self.boundaries: dict[str, Node] = {}
        self.locals: dict[str, Node] = {}
        known = {*tools, *self._nodes} - {MAIN}
        self.frames = {name: self._frame(node, known, tools) for name, node in self._nodes.items()}
        entered = [MAIN]
        for name in entered:
            entered += [each for each in self.frames[name].tools if each in self.frames and each not in entered]
        for name, node in self._nodes.items():
            if name not in entered:
                raise node.error(f"no run can enter {name}. List it under the `tools` of {MAIN}, or of a frame in use")
        for name, node in tools.items():
            if not (is_pattern(name) or callers(self.frames, name)):
                raise node.error(f"{name} is in no frame. List it under the `tools` of {MAIN} or of another frame")

    @property
    def listed(self) -> list[str]:
        return [tool for frame in self.frames.values() for tool in frame.tools]

    def _frame(self, node: Node, known: Collection[str], tools: Mapping[str, Node]) -> SubTask:
        name = node.key
        entry = node.entries(("tools", "state") if name == MAIN else _KEYS)
        leave = "" if name == MAIN else f"leave_{name}"
        if not _NAME.fullmatch(name) or name.startswith("leave_"):
            raise node.error(f"{name!r} cannot name a frame. Use up to 58 letters, digits and _, not `leave_` first")
        for taken in filter(tools.__contains__, (name, leave)):
            raise node.error(f"the frame {name} needs the name {taken}, which line {tools[taken].line} gives a tool")
        for key, tool in (("enter", name), ("leave", leave)) if leave else ():
            self.boundaries[tool] = replace(entry.get(key) or _blank(node), key=tool)
            self.boundaries[tool].entries(_BOUNDARY_KEYS)
        state = entry["state"].entries() if "state" in entry else {}
        for variable, declared in state.items():
            first = self.locals.setdefault(variable, declared)
            if first.text().split() != declared.text().split():
                raise declared.error(f"line {first.line} declares {variable} otherwise. Declare it alike, or rename it")
        listed = _names(entry["tools"], known, tools) if "tools" in entry else []
        about, instructions = (entry[key].text().strip() if key in entry else "" for key in _KEYS[:2])
        return SubTask(name, (*listed, *filter(None, [leave])), tuple(state), leave, about, instructions, node.line)

    def check_reach(self, policy: Policy) -> None:
        """Refuse a use of a local variable anywhere but in its own frame."""
        for tool in policy.tools.values():
            homes, move = callers(self.frames, tool.name), stack_move(policy, tool.name)
            for rule in (*tool.require, *tool.approve, *tool.ensure):
                self._check_uses([rule.check], homes, f"the rule {rule.name!r} of {tool.name}", rule.line)
            self._check_uses(mentioned(tool.before), homes, f"the `before` of {tool.name}", tool.line)
            then = [tool.name] if move > 0 else callers(self.frames, homes[0]) if move < 0 else homes
            self._check_uses(mentioned(tool.after), then, f"the `after` of {tool.name}", tool.line)
        for rule in policy.finish:
            self._check_uses([rule.check], [MAIN], f"the finish rule {rule.name!r}", rule.line)

    def _check_uses(self, parts: Iterable[Expr | str], frames: list[str], what: str, line: int) -> None:
        used: set[str] = set()
        for part in parts:
            used |= {part} if isinstance(part, str) else {node.value for node in part.walk() if node.op == "var"}
        for name in sorted(used & self.locals.keys()):
            for frame in (frame for frame in frames if name not in self.frames[frame].state):
                raise self._section.document.error(
                    line,
                    f"{what} runs in {frame}, which has no variable {name}: that is another frame's. Pass the value "
                    f"as an argument, give {frame} a {name} of its own, or move it to the policy's `state`",
                )


def _names(node: Node, known: Collection[str], tools: Collection[str]) -> list[str]:
    if node.raw.id != "sequence":
        raise node.error("a frame's `tools` is a list of names, as in `tools: [search, book]`")
    found: list[str] = []
    for item in node.items() if node.raw.value else ():
        name = item.text()
        # A frame offers the model a list of tools, so a pattern stands for those that the policy names.
        matched = (
            sorted(tool for tool in tools if covers(name, tool) and not is_pattern(tool))
            if is_pattern(name)
            else [name]
        )
        if name == MAIN or not (any(covers(each, name) for each in known) or (is_pattern(name) and matched)):
            raise item.error(f"{name!r} is no tool and no frame to enter. {suggestion(name, known)}")
        found += matched
    return list(dict.fromkeys(found))


def _blank(beside: Node) -> Node:
    from ruamel.yaml.nodes import MappingNode

    return replace(beside, raw=MappingNode(None, []))
