"""Sub-task frames at run time. The policy's machine keeps their state; this gives each a conversation of its own.

- A frame's prompt holds its instructions, its arguments and its own calls. Its caller gets only what it leaves with.
- A run has one stack. While a frame is open, only the branch that entered it can call a tool.
- Only a frame's `leave` closes it, since its rules must hold. If its branch is dropped or raises, the caller's next
  call or answer first has the frame's model end it.
- All of it is rebuilt from recorded results, like any pattern.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from endstop.core.codec import Json, jsonable
from endstop.core.effects import Barrier, ToolCall
from endstop.core.messages import Call, assistant, correction
from endstop.core.results import ToolResult
from endstop.core.transcript import Transcript
from endstop.gate.calls import results_of
from endstop.kernel.run import Run, Turn
from endstop.kernel.scope import Limit
from endstop.policy import Policy
from endstop.policy import types as t
from endstop.policy.frames import MAIN, stack_move
from endstop.policy.ir import SubTask
from endstop.tools.tool import AnyTool, Tool

_UNUSABLE = assistant("(no usable reply)")
_SCALARS: dict[t.Type, dict[str, Json]] = {
    t.BOOL: {"type": "boolean"},
    t.INT: {"type": "integer"},
    t.DECIMAL: {"type": "number"},
    t.STR: {"type": "string"},
    t.DATE: {"type": "string", "format": "date"},
    t.DATETIME: {"type": "string", "format": "date-time"},
}


def _schema(kind: t.Type) -> dict[str, Json]:
    """The schema of a frame's arguments or result.

    It admits no field but those declared, so that nothing else crosses a boundary.
    """
    if isinstance(kind, t.Maybe):
        return {"anyOf": [_schema(kind.item), {"type": "null"}]}
    if isinstance(kind, t.OneOf):
        return {"type": "string", "enum": sorted(kind.values)}
    if isinstance(kind, t.ListOf | t.SetOf):
        return {"type": "array", "items": _schema(kind.item)}
    if isinstance(kind, t.DictOf):
        return {"type": "object", "additionalProperties": _schema(kind.item)}
    if isinstance(kind, t.Record):
        required = [name for name, item in kind.fields if not isinstance(item, t.Maybe)]
        properties = {name: _schema(item) for name, item in kind.fields}
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return _SCALARS[kind]


async def _cross(**args: Json) -> dict[str, Json]:
    return args


def boundary_tools(policy: Policy) -> Iterator[AnyTool]:
    for frame in (frame for frame in policy.frames.values() if frame.name != MAIN):
        descriptions = {
            frame.name: frame.about or f"Start the sub-task {frame.name}.",
            frame.leave: "End this sub-task, and give its result to the caller.",
        }
        for name, description in descriptions.items():
            schema = _schema(t.Record(tuple(policy.tools[name].args.items())))
            yield Tool(_cross, name=name, effect="read", description=description, schema=schema)


@dataclass
class _Level:
    """One open frame: the result that opened it, its conversation, and the calls of its last reply yet to return."""

    frame: SubTask
    entered: ToolResult
    run: Run
    messages: Transcript
    calls: list[Call] = field(default_factory=list)
    is_abandoned: bool = False  # and its model is yet to be told


@dataclass(frozen=True)
class Frames:
    """A scope's way into frames. `current` is the one that it is in, and `dropped` the tools that callers withheld."""

    policy: Policy
    offered: frozenset[str]
    enforced: bool
    current: str = MAIN
    dropped: frozenset[str] = frozenset()
    abandoned: dict[str, list[_Level]] = field(default_factory=dict)  # one run's, by the frame that they were in

    @property
    def tools(self) -> frozenset[str]:
        policy = self.policy
        if self.enforced:
            others = frozenset(name for name in self.offered - policy.tools.keys() if not policy.rules_for(name).barred)
        else:
            others = frozenset(name for name in self.offered if stack_move(policy, name) >= 0)
        return self.offered.intersection([*policy.frames[self.current].tools, *others]) - self.dropped

    async def follow(self, run: Run, result: ToolResult) -> ToolResult:
        """If `result` opened a frame, work in it until it is left."""
        if not result.happened or stack_move(self.policy, result.tool) <= 0:
            return result
        return await self._work(run, [self._open(run, result)])

    async def end_abandoned(self, run: Run) -> None:
        """Have the frames that were left open inside the run's own ended, under its budget."""
        scope = run._scope
        if not (stack := self.abandoned.get(scope.frame)) or scope.tools == frozenset():  # as a guard's are
            return
        if scope.read_only and not stack[0].run._scope.read_only:
            return
        del self.abandoned[scope.frame]
        # Without the marks of sagas, which would undo the writes that put things back.
        limits = tuple(limit for limit in scope.limits if limit.budget != Limit().budget)
        for level in stack:
            inside = replace(level.run._scope, limits=limits, until=scope.until, fatal=(), apart=None)
            level.run = replace(run, _scope=inside, _turn=level.run._turn, _views=(), _watcher=None)
            level.is_abandoned = True
        await self._work(run, stack)

    async def _work(self, run: Run, stack: list[_Level]) -> ToolResult:
        """Work until every frame of the stack is left. A loop, so that no depth is too much for Python."""
        try:
            while True:
                level = stack[-1]
                await self.end_abandoned(level.run)
                if level.is_abandoned:
                    await _tell_to_leave(level)
                if not level.calls:
                    await self._think(level)
                    continue
                result = await _make(level.run, level.calls[0])
                move = stack_move(self.policy, result.tool) if result.happened else 0
                if move > 0:
                    stack.append(self._open(level.run, result))
                    continue
                if move < 0:
                    result = replace(result, tool=level.entered.tool, call_id=stack.pop().entered.call_id)
                    if not stack:
                        return result
                stack[-1].messages += [result.message]
                del stack[-1].calls[0]
        finally:
            if stack:
                self.abandoned[run._scope.frame] = stack

    def _open(self, caller: Run, entered: ToolResult) -> _Level:
        frame, outer = self.policy.frames[entered.tool], caller._scope
        here = outer.frames
        assert isinstance(here, Frames)
        dropped = here.dropped | {name for name in here.tools if not outer.allows(name)}
        inside = replace(here, current=frame.name, dropped=dropped)
        entry = next(it for it in reversed(caller.calls) if it.tool == frame.name and it.result and it.result.happened)
        tools = frozenset(name for name in inside.tools if not outer.read_only or caller._effects[name] == "read")
        lead = f"You are doing one sub-task, {frame.name}. When it is done, call {frame.leave}."
        told = "\n\n".join(filter(None, [lead, frame.instructions or frame.about]))
        turn = Turn.nested(told, f"The arguments of {frame.name}: {entered.text}")
        scope = replace(outer, tools=tools, frame=entry.id, leave=frame.leave, frames=inside)
        return _Level(frame, entered, replace(caller, _scope=scope, _turn=turn), turn.opening)

    async def _think(self, level: _Level) -> None:
        reply = await level.run.ask(level.messages, tools=None)
        level.messages += [reply.message if reply.message.parts else _UNUSABLE]
        if reply.problem:
            level.messages += [correction(f"{reply.problem} Nothing was run. Try again.")]
        elif not reply.calls:
            level.messages += [correction(f"Nobody reads text here. To end the sub-task, call {level.frame.leave}.")]
        else:
            level.calls = list(reply.calls)


async def _tell_to_leave(level: _Level) -> None:
    """Answer the calls that were cut off, and tell the frame's model that nobody waits for its work."""
    await level.run.perform(Barrier())  # a write that had begun is seen through
    level.messages += results_of(level.calls, level.run.calls, "The sub-task was interrupted before this ran.")
    text = f"This sub-task is no longer wanted. Do only what is needed to leave it, and call {level.frame.leave}."
    level.messages += [correction(text)]
    level.calls, level.is_abandoned = [], False


async def _make(run: Run, call: Call) -> ToolResult:
    """`run.call`, which leaves a frame that it opens to the caller's loop."""
    frames = run._scope.frames
    assert isinstance(frames, Frames)
    if not stack_move(frames.policy, call.tool):
        return await run.call(call)
    result: ToolResult = await run.perform(ToolCall(call.tool, jsonable(call.args), call_id=call.id))
    return result.withheld(refusal) if result.review and (refusal := await run.review(result.review)) else result
