"""What a policy's variables, history and frames can hold. Only what can bear on a rule counts."""

from collections.abc import Iterator
from dataclasses import replace

from endstop.policy import types as t
from endstop.policy.finite import is_finite
from endstop.policy.frames import CURRENT, STACK, recursion
from endstop.policy.ir import Assign, Expr, Limit, Policy, Property, SetUpdate, Statement, Tracker, mentioned
from endstop.proof import check
from endstop.proof.example_runs import name_of
from endstop.proof.finite_atoms import ceiling
from endstop.proof.ir_analysis import (
    PARSING,
    Total,
    Update,
    both_blocks,
    constant,
    has_op,
    looks_into_text,
    numbers,
    reads,
    rewrite,
    rewrite_block,
    statements,
    test,
    tracked_type,
    updates,
    written,
)
from endstop.proof.normal_form import with_stand_ins
from endstop.sizing.classes import Construct

_PROOF_SECONDS = 10.0


def policy_constructs(policy: Policy) -> list[Construct]:
    found = [*_Memory(policy).constructs(), *_frames(policy)]
    if (policy.shared or policy.limits) and (stack := next((each for each in found if each.holds == "stack"), None)):
        why = f"Runs have state in common, and each has its own {stack.name}. Two stacks can act as a tape."
        found.append(
            Construct("shared state", "unbounded", why, f"Drop `shared` and `limits`, or bound the {stack.name}.")
        )
    for guard in (each for each in policy.guards if each.kind == "grounded"):
        why = "It looks through every earlier result, so its refusals tell the model what any of them held."
        found.append(Construct(f"guard {guard.name}", "unbounded", why, "Keep what must be grounded in a variable."))
    return found


def _frames(policy: Policy) -> Iterator[Construct]:
    if cycle := recursion(policy):
        why = f"Frames nest to any depth ({' > '.join(cycle)}), and only the top one can be read."
        yield Construct("stack of frames", "stack", why, "Let no frame enter itself, directly or through another.")
    elif policy.frames:
        yield Construct("frames", "finite", f"No frame can enter itself, so at most {len(policy.frames)} are open.")


def _limit(limit: Limit) -> Construct:
    name, remedy = f"limit {limit.name}", "Count up to a constant, with no `per`, window or `ask`."
    if limit.per or limit.within or limit.each:
        return Construct(name, "unbounded", "It keeps a total for every key, or the time of each call.", remedy)
    if limit.kind == "count" and limit.max.op == "const" and not limit.ask:
        return Construct(name, "finite", f"It counts up to {limit.max.value}, and no further.")
    return Construct(name, "unbounded", "Its total can take any number of values.", remedy)


def _evaluated(statement: Statement) -> list[Expr]:
    return [part for part in mentioned([statement]) if isinstance(part, Expr)]


class _Memory:
    def __init__(self, policy: Policy) -> None:
        self._policy, tools = policy, with_stand_ins(policy).tools.values()
        rules = [*policy.finish, *(rule for tool in tools for rule in (*tool.require, *tool.approve, *tool.ensure))]
        # The statements that save and restore frames only move whole values, and `_frames` accounts for them.
        own = (
            it for tool in tools for it in both_blocks(tool) if STACK not in {*written([it]), *reads(_evaluated(it))}
        )
        self._block = rewrite_block(own, _negative, str)
        self._roots = [rewrite(rule.check, _negative) for rule in rules]
        # A statement that can fail denies or halts, so all that leads to the failure matters, whatever it writes.
        for each in self._block:
            holders = [_read(policy, it.variable) for it in updates([each]) if _opens_holder(policy, it)]
            if holders or any(map(_can_fail, _evaluated(each))):
                self._roots += [*holders, *_evaluated(each)]
        while more := [
            expr
            for each in self._block
            if reads(self._roots) & set(written([each]))
            for expr in _evaluated(each)
            if expr not in self._roots
        ]:
            self._roots += more
        self._opens_text = any(looks_into_text(node) for root in self._roots for node in root.walk())

    def constructs(self) -> Iterator[Construct]:
        policy, places = self._policy, reads(self._roots)
        reads_of = [_read(policy, name) for name in (*policy.state, *policy.shared) if name in places]
        reads_of += [Expr("history", tracked_type(policy, it), value=it) for it in policy.trackers if it in places]
        found = {read: self._judge(read) for read in reads_of if not (policy.frames and read.value == CURRENT)}
        limit = 2 * int(max(numbers(policy), default=0)) + 1
        doubtful = [read for read, each in found.items() if each.holds != "finite" and _is_one_int(read)]
        for read in _proved_within(policy, doubtful, limit):
            found[read] = Construct(found[read].name, "finite", f"It is proved to stay between -{limit} and {limit}.")
        yield from found.values()
        if any(has_op(root, "said") for root in self._roots):
            why = "It keeps all that the user has sent, and a rule can look for any part of that."
            yield Construct("the user's words", "unbounded", why, "Give what the user may name in the context.")
        yield from (_limit(each) for each in policy.limits.values() if Total(each.name) in places)

    def _judge(self, read: Expr) -> Construct:
        place: str | Tracker = read.value
        name = place if isinstance(place, str) else name_of(place, ["..."] * len(place.keys))
        if isinstance(place, Tracker):
            keys = self._policy.rules_for(place.tool).args
            if open_key := next((key for key in place.keys if not is_finite(keys[key])), None):
                why = f"It keeps an entry for every value of {open_key}, and any entry can be read."
                return Construct(name, "unbounded", why, f"Make {open_key} a Literal, or keep one value in a variable.")
            if place.kind in ("count", "failures") and (most := ceiling(self._roots, place)) is not None:
                return Construct(name, "finite", f"No rule tells one count above {most} from another.")
        if is_finite(read.type):
            return Construct(name, "finite", f"Its type, {read.type}, has finitely many values.")
        if t.present(read.type) == t.STR and not self._opens_text:
            return Construct(name, "finite", "It holds one text, which rules only copy and compare for equality.")
        if isinstance(place, str) and read.type == t.INT and (counter := self._counter(read)):
            return counter
        why = f"Its type, {read.type}, has no bound, and nothing confines how it is used."
        return Construct(name, "unbounded", why, "Use a bool, a Literal, or an int that rules keep in a range.")

    def _counter(self, read: Expr) -> Construct | None:
        """An int that is only set to constants, moved by constants and compared with constants."""
        values = [it.value for it in statements(self._block) if isinstance(it, Assign) and it.variable == read.value]
        steps = [value for value in values if value.op in ("+", "-") and value.args[0] == read]
        if not all((value.args[1] if value in steps else value).op == "const" for value in values):
            return None
        if ceiling((root for root in self._roots if root not in steps), read.value) is None:
            return None
        others = (it for it in statements(self._block) if isinstance(it, Assign) and it.variable != read.value)
        if any(each.value in steps for each in others):
            return None
        if len({(step.op == "+") == (step.args[1].value >= 0) for step in steps}) < 2:
            return Construct(read.value, "finite", "It moves one way only, and is compared only with constants.")
        if any(read.value in frame.state for frame in self._policy.frames.values()):
            return None  # each open frame has one of its own
        why = "It goes up and down without limit, and so is a stack with one kind of item."
        return Construct(f"counter {read.value}", "stack", why, "Add rules that keep it in a range.")


def _negative(expr: Expr) -> Expr | None:
    return constant(-expr.args[0].value) if expr.op == "neg" and expr.args[0].op == "const" else None


def _can_fail(expr: Expr) -> bool:
    return has_op(expr, "unwrap", "index", "lookup", "min", "max", "duration", "matches", "local_time", *PARSING)


def _opens_holder(policy: Policy, update: Update) -> bool:
    """Whether an update fails on some values of its own variable, as `d[a][b] = 1` does where `a` is missing."""
    kind = _read(policy, update.variable).type
    is_plain = isinstance(kind, t.DictOf) and isinstance(update, Assign) and len(update.keys) == 1
    return not is_plain and (bool(update.keys) or (isinstance(update, SetUpdate) and isinstance(kind, t.Maybe)))


def _read(policy: Policy, name: str) -> Expr:
    return Expr("var", {**policy.state, **policy.shared}[name].type, value=name)


def _is_one_int(read: Expr) -> bool:
    return read.type == t.INT and not (isinstance(read.value, Tracker) and read.value.keys)


def _proved_within(policy: Policy, ints: list[Expr], limit: int) -> list[Expr]:
    claims = tuple(
        Property(str(at), "always", test("and", test("<=", constant(-limit), it), test("<=", it, constant(limit))), "")
        for at, it in enumerate(ints)
    )
    if not claims:
        return []
    results = check(replace(policy, properties=claims), seconds=_PROOF_SECONDS, findings=False).properties
    return [read for read, result in zip(ints, results.values(), strict=True) if result.verdict == "proved"]
