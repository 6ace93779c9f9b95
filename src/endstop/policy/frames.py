"""Sub-task frames, compiled to ordinary state, rules and statements. The gate, the audit and the prover run those.

- The frame `F` is two tools: `F` enters it and `leave_F` returns from it.
- Entering saves every local variable and `frame` on a stack, and starts them afresh. Leaving restores them.
- A boundary's rules see the frame that the call comes from, and its `after` the frame that it leads to.
- No expression can name the stack, so a caller's variables are out of reach until it is returned to.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import reduce

from endstop.policy import operators as ops
from endstop.policy.ir import Assign, Expr, Policy, Rule, Statement, SubTask, ToolRules, Variable
from endstop.policy.types import BOOL, INT, ListOf, OneOf, Record

MAIN = "main"
CURRENT = "frame"  # the variable that names the current frame, and the built-in rule that reads it
STACK = "callers' frames"


def stack_move(policy: Policy, tool: str) -> int:
    """1 if a successful call of `tool` enters a frame, -1 if it leaves one, and otherwise 0."""
    if tool != MAIN and tool in policy.frames:
        return 1
    left = policy.frames.get(tool.removeprefix("leave_"))
    return -1 if left and left.leave == tool else 0


def callers(frames: Mapping[str, SubTask], tool: str) -> list[str]:
    """The frames that may call a tool."""
    return [name for name, frame in frames.items() if tool in frame.tools]


def reachable(policy: Policy, entered: Iterable[str]) -> list[str]:
    """These frames, and all that can be opened inside them."""
    found = list(entered)
    for frame in found:
        found += [name for name in policy.frames[frame].tools if stack_move(policy, name) > 0 and name not in found]
    return found


def recursion(policy: Policy, entered: Iterable[str] | None = None) -> list[str]:
    """A shortest cycle of frames, with its first repeated at the end, or nothing. `entered` narrows where to look."""
    cycles = []
    for start in policy.frames if entered is None else reachable(policy, entered):
        paths, seen = [[start]], set[str]()
        for path in paths:
            for inner in (name for name in policy.frames[path[-1]].tools if stack_move(policy, name) > 0):
                if inner == start:
                    cycles.append([*path, inner])
                elif inner not in seen:
                    seen.add(inner)
                    paths.append([*path, inner])
    return min(cycles, key=len, default=[])


def current_variable(names: Iterable[str]) -> Variable:
    return Variable(CURRENT, OneOf(frozenset(names)), _text(MAIN))


def saved(policy: Policy) -> Expr:
    """A stack that holds the current frame alone."""
    names = sorted({CURRENT, *(name for frame in policy.frames.values() for name in frame.state)})
    kind = Record(tuple((name, policy.state[name].type) for name in names))
    return Expr("list", ListOf(kind), (Expr("record", kind, tuple(_read(policy, name) for name in names)),))


def enforced(policy: Policy) -> Policy:
    """The policy with its stack, the statements that move it, and the rules that keep each tool to its frames."""
    top = saved(policy)
    record = top.args[0].type
    assert isinstance(record, Record)
    stack, last = Expr("var", top.type, value=STACK), Expr("const", INT, value=-1)
    caller = Expr("index", record, (stack, last))
    pop = (
        *(Assign(name, (), Expr("field", kind, (caller,), at)) for at, (name, kind) in enumerate(record.fields)),
        Assign(STACK, (), ops.sliced(stack, None, last)),
    )

    def push(frame: str) -> Iterator[Statement]:
        yield Assign(STACK, (), Expr("+", top.type, (stack, top)))
        for name in record.names:
            start = _text(frame) if name == CURRENT else policy.state[name].start
            assert start
            yield Assign(name, (), start)

    def confined(tool: ToolRules) -> ToolRules:
        if not tool.listed:
            return tool
        move = stack_move(policy, tool.name)
        first = tuple(push(tool.name)) if move > 0 else pop if move < 0 else ()
        homes = callers(policy.frames, tool.name)
        rule = _within(policy, homes, f"{tool.name} can only be called in: {', '.join(homes) or 'no frame'}.")
        # A boundary changes nothing in the world, so a crash leaves no doubt about it.
        return replace(
            tool, effect="read" if move else tool.effect, require=(rule, *tool.require), after=(*first, *tool.after)
        )

    return replace(
        policy,
        state={**policy.state, STACK: Variable(STACK, top.type, Expr("list", top.type))},
        tools={name: confined(tool) for name, tool in policy.tools.items()},
        unnamed=lambda name: confined(policy.unnamed(name)),
        finish=(_within(policy, [MAIN], "A sub-task is still open. Leave it first."), *policy.finish),
    )


def _within(policy: Policy, frames: list[str], say: str) -> Rule:
    tests = [Expr("==", BOOL, (_read(policy, CURRENT), _text(name))) for name in frames]
    check = reduce(lambda a, b: Expr("or", BOOL, (a, b)), tests or [ops.negated(ops.TRUE)])
    return Rule(CURRENT, check, " or ".join(f"{CURRENT} == {name!r}" for name in frames) or "False", say)


def _read(policy: Policy, name: str) -> Expr:
    return Expr("var", policy.state[name].type, value=name)


def _text(value: str) -> Expr:
    return Expr("const", OneOf(frozenset({value}), declared=False), value=value)
