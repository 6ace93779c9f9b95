"""The words in which invariants are guessed: conditions on the state, and numbers in it.

A wrong guess costs only time. A word may mention `keys`, which stand for every value of their type.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations, product

from endstop.policy import types as t
from endstop.policy.frames import STACK
from endstop.policy.ir import Assign, Expr, Policy, SetUpdate, ToolRules, covers
from endstop.proof.ir_analysis import (
    NOW,
    Place,
    Total,
    all_nodes,
    both_blocks,
    constant,
    expressions,
    from_end,
    has_op,
    is_number,
    reads,
    rewrite,
    statements,
    test,
    tracked_type,
)
from endstop.proof.limits import is_timed
from endstop.proof.transitions import cone_of_influence

MOST_ATOMS, MOST_MEASURES = 220, 40
_KEY, _ITEM = "any ", "an item"
_INPUTS = ("arg", "result", "local", "actor", "approved", "fact", "any_key")
_OF_STATE = ("var", "history", "now", "said", "used", "kept")


@dataclass(frozen=True)
class Predicates:
    """The conditions (atoms) and numbers (measures) from which invariants are guessed.

    An atom that fails to evaluate is false, and such a measure is 0. `rich` asks for relations between measures.
    """

    atoms: tuple[Expr, ...]
    measures: tuple[Expr, ...]
    rich: bool = False

    @property
    def words(self) -> tuple[Expr, ...]:
        return (*self.atoms, *self.measures)

    @property
    def keys(self) -> list[Expr]:
        return list(dict.fromkeys(key for word in self.words for key in keys_in(word)))

    @property
    def sums_at_keys(self) -> bool:
        return any(node.op in ("len", "sum") and keys_in(node) for word in self.words for node in word.walk())


def key(kind: t.Type, position: int = 0) -> Expr:
    """A variable that stands for any key of this type."""
    kind = t.widened(t.present(kind))
    return Expr("local", kind, value=f"{_KEY}{kind!r} {position}")


def keys_in(expr: Expr) -> tuple[Expr, ...]:
    return tuple(dict.fromkeys(node for node in expr.walk() if node.op == "local" and node.value.startswith(_KEY)))


def _next_key(kind: t.Type, beside: Iterable[Expr]) -> Expr:
    used = {each for expr in beside for each in keys_in(expr)}
    return next(key(kind, at) for at in range(len(used) + 1) if key(kind, at) not in used)


def parts_of_state(policy: Policy, places: set[Place]) -> list[Expr]:
    """Each variable and piece of history, and whatever a rule can reach inside them."""
    variables = {**policy.state, **policy.shared, **policy.context}
    roots = [Expr("var", each.type, value=name) for name, each in variables.items() if name in places]
    for tracker in (each for each in policy.trackers if each in places):
        keys: list[Expr] = []
        for name in tracker.keys:
            keys.append(_next_key(policy.rules_for(tracker.tool).args[name], keys))
        roots.append(Expr("history", tracked_type(policy, tracker), tuple(keys), tracker))
    roots += _totals(policy, places)
    fields = {(node.args[0].type, node.value) for node in all_nodes(policy) if node.op == "field"}

    def inside(expr: Expr) -> Iterator[Expr]:
        yield expr
        kind = expr.type
        if isinstance(kind, t.Maybe):
            yield from inside(Expr("unwrap", kind.item, (expr,)))
        elif isinstance(kind, t.Record):
            for at in (at for at in range(len(kind.fields)) if (kind, at) in fields):
                yield from inside(Expr("field", kind.fields[at][1], (expr,), at))
        elif isinstance(kind, t.SetOf | t.DictOf) and len(keys_in(expr)) < 2:
            member = _next_key(kind.item if isinstance(kind, t.SetOf) else t.STR, [expr])
            yield test("in", member, expr)
            if isinstance(kind, t.DictOf):
                yield from inside(Expr("lookup", kind.item, (expr, member)))

    return [part for root in roots for part in inside(root)]


def _totals(policy: Policy, places: set[Place]) -> Iterator[Expr]:
    """Each limit's total, under the run's own key as far as its context decides that, and otherwise under every key."""
    for use in dict.fromkeys(
        use for tool in policy.tools.values() for use in tool.charges if Total(use.limit) in places
    ):
        keys: list[Expr] = []
        for part in use.key.args:
            keys.append(_next_key(part.type, keys) if has_op(part, "arg") else part)
        limit = policy.limits[use.limit]
        yield from (Expr(op, limit.type, tuple(keys), limit.name) for op in ("used", "kept")[: 2 - is_timed(limit)])


def control_atoms(parts: Iterable[Expr]) -> Iterator[Expr]:
    for part in parts:
        if part.type == t.BOOL:
            yield part
        elif isinstance(part.type, t.Maybe):
            yield test("is_none", part)
        elif isinstance(part.type, t.OneOf):
            yield from (test("==", part, constant(text)) for text in sorted(part.type.values))
        elif part.op == "history" and part.value.kind in ("count", "failures"):
            yield test("<", constant(0), part)


def _is_input(expr: Expr, bound: frozenset[str]) -> bool:
    """Whether it depends on the call and on nothing else."""
    nodes = list(expr.walk())
    if any(node.op in _OF_STATE or (node.op == "local" and node.value in bound) for node in nodes):
        return False
    return any(node.op in _INPUTS for node in nodes)


def _about_text(atom: Expr) -> Expr | None:
    """A test of one text alone, as a test of a key: the state may keep only the texts that pass it."""
    found: set[Expr] = set()

    def as_key(node: Expr) -> Expr | None:
        if node.op not in (*_INPUTS, "field", "now"):
            return None
        found.add(node)
        return key(t.STR)

    general = rewrite(atom, as_key)
    return general if [each.type for each in found] == [t.STR] else None


def _about_state(atom: Expr) -> Expr | None:
    """What a condition on a call suggests about the state: amounts become 0, times `now`, and the rest keys."""
    if not reads([atom]):
        return _about_text(atom)
    chosen: dict[Expr, Expr] = {}

    def visit(expr: Expr, bound: frozenset[str], is_key: bool) -> Expr:
        if _is_input(expr, bound):
            if is_number(expr.type) and not is_key:
                return constant(0)
            if expr.type == t.BOOL or expr.type == t.DATETIME:
                return constant(False) if expr.type == t.BOOL else NOW
            if expr not in chosen:
                chosen[expr] = _next_key(expr.type, chosen.values())
            return chosen[expr]
        inner = bound | {expr.value} if expr.op == "each" else bound
        args = tuple(visit(arg, inner, expr.op in ("history", "in", "said", "used")) for arg in expr.args)
        return Expr(expr.op, expr.type, args, expr.value)

    general = visit(atom, frozenset(), False)
    return general if len(chosen) <= 2 and all(isinstance(each.type, t.Scalar) for each in chosen.values()) else None


def _conditions(expr: Expr, *, compound: bool) -> Iterator[Expr]:
    if expr.op == "each" and expr.args[0].op == "values":
        holder, local = expr.args[0].args[0], expr.value
        which = Expr("local", t.STR, value=f"key of {local}")

        def entry(node: Expr) -> Expr | None:
            return Expr("lookup", node.type, (holder, which)) if node.op == "local" and node.value == local else None

        expr = rewrite(expr, entry)
    if expr.op in ("<", "<=", "==") and all(is_number(arg.type) for arg in expr.args):
        yield from (test("<=", *expr.args), test("<=", *reversed(expr.args)))
        if expr.op == "==":
            yield expr
    elif expr.type == t.BOOL and expr.op not in ("not", "const") and (compound or expr.op not in ("and", "or")):
        yield expr
    elif expr.op in ("lookup", "unwrap"):
        yield test("in", *reversed(expr.args)) if expr.op == "lookup" else test("is_none", *expr.args)
    for arg in expr.args:
        yield from _conditions(arg, compound=compound)


def _place(policy: Policy, statement: Assign | SetUpdate) -> Expr:
    def entry(holder: Expr, at: Expr) -> Expr:
        kind = t.present(holder.type)
        assert isinstance(kind, t.DictOf)
        return Expr("lookup", kind.item, (_unwrapped(holder), at))

    kind = {**policy.state, **policy.shared}[statement.variable].type
    return reduce(entry, statement.keys, Expr("var", kind, value=statement.variable))


def _unwrapped(expr: Expr) -> Expr:
    return Expr("unwrap", expr.type.item, (expr,)) if isinstance(expr.type, t.Maybe) else expr


def _kept(policy: Policy, tool: ToolRules) -> Iterator[Mapping[Expr, Expr]]:
    """Ways to find a call's values in the state afterwards."""
    yield {}
    stored = {}
    for each in statements(both_blocks(tool)):
        if isinstance(each, Assign) and _is_input(each.value, frozenset()) and each.value.type != t.NONE:
            place = _place(policy, each)
            value = each.value.args[0] if each.value.op == "convert" else each.value
            if t.present(place.type) == t.present(value.type) or isinstance(t.present(place.type), t.Scalar):
                stored[value] = place if isinstance(value.type, t.Maybe) else _unwrapped(place)
    yield stored
    for tracker in (each for each in policy.trackers if covers(each.tool, tool.name)):
        keys = tuple(Expr("arg", tool.args[name], value=name) for name in tracker.keys)
        read = Expr("history", tracked_type(policy, tracker), keys, tracker)
        if tracker.kind == "last" and tool.returns:
            yield {Expr("result", tool.returns): read if isinstance(tool.returns, t.Maybe) else _unwrapped(read)}


def _of_tool(policy: Policy, tool: ToolRules) -> Iterator[Expr]:
    found = [atom for expr in expressions(tool) for atom in _conditions(expr, compound=False)]
    for kept in _kept(policy, tool):
        yield from (rewrite(atom, kept.get) for atom in found)


def _enabled(tool: ToolRules) -> Expr:
    """All that a tool requires of the state alone."""
    parts = [part for rule in tool.require for part in rule.check.conjuncts()]
    kept = [part for part in parts if all(node.op not in _INPUTS for node in part.walk())]
    return reduce(lambda a, b: test("and", a, b), kept) if kept else constant(True)


def _before_assignments(policy: Policy, tools: Iterable[ToolRules], atoms: Sequence[Expr]) -> Iterator[Expr]:
    """What must hold before an assignment for each atom to hold after it, and what the assignment makes true."""
    for each in (statement for tool in tools for statement in statements(both_blocks(tool))):
        if isinstance(each, Assign) and reads([each.value]):
            place = _place(policy, each)
            if each.variable not in reads([each.value]):
                yield test("==", place, each.value)
            if not each.keys and isinstance(t.present(place.type), t.Scalar | t.OneOf):
                yield from (rewrite(atom, {place: each.value}.get) for atom in atoms if each.variable in reads([atom]))


def _instances(atoms: Sequence[Expr], parts: Sequence[Expr]) -> Iterator[Expr]:
    """Atoms with one key, at the values that the state holds, and at the second key if any atom has one."""
    held = [part for part in parts if not keys_in(part) and t.widened(part.type) == t.STR]
    second = {each for atom in atoms for each in keys_in(atom)} & {key(t.STR, 1)}
    yield from (test("==", key(t.STR), value) for value in held)
    for value, atom in product([*second, *held], atoms):
        if keys_in(atom) == (key(t.STR),):
            yield rewrite(atom, {key(t.STR): value}.get)


def _shares(parts: Sequence[Expr]) -> Iterator[Expr]:
    """That the total for one order is no more than the total for all, and the like."""
    tallies = [part for part in parts if part.op == "history" and part.value.kind != "last"]
    for part, whole in product(tallies, tallies):
        narrow, wide = part.value, whole.value
        if set(wide.keys) < set(narrow.keys) and replace(narrow, keys=wide.keys) == wide:
            keys = tuple(part.args[narrow.keys.index(name)] for name in wide.keys)
            yield test("<=", part, replace(whole, args=keys))


def _of_limits(policy: Policy, parts: Sequence[Expr]) -> Iterator[Expr]:
    """That a limit holds, and that this run's own calls are part of what it keeps."""
    tallies = [part for part in parts if part.op == "history" and part.value.kind in ("count", "total")]
    for total in (part for part in parts if part.op in ("used", "kept")):
        yield test("<=", total, policy.limits[total.value].max)
        yield from (test("<=", tally, total) for tally in tallies if total.op == "kept")


def _for_each(items: Expr, condition: Expr) -> Expr:
    """`all(condition for item in items)`."""
    body = Expr("list", t.ListOf(t.BOOL), (condition,))
    return test("all", Expr("each", body.type, (items, constant(True), body), _ITEM))


def _leaves(expr: Expr) -> Iterator[Expr]:
    if not isinstance(expr.type, t.Record):
        yield expr
        return
    for at, (_, kind) in enumerate(expr.type.fields):
        yield from _leaves(expr.args[at] if expr.op == "record" else Expr("field", kind, (expr,), at))


def _of_lists(tools: Sequence[ToolRules], parts: Sequence[Expr]) -> Iterator[Expr]:
    """What may hold of every item of a list: its sign, that it is past, what was required of it, and its order."""
    nodes = [(tool, node) for tool in tools for expr in expressions(tool) for node in expr.walk()]
    for part in parts:
        if not isinstance(part.type, t.ListOf):
            continue
        item = Expr("local", part.type.item, value=_ITEM)
        leaves = list(_leaves(item))
        for leaf in leaves:
            if is_number(leaf.type) or leaf.type == t.DATETIME:
                yield _for_each(part, test("<=", *((constant(0), leaf) if is_number(leaf.type) else (leaf, NOW))))
        for tool, node in nodes:
            if node.op == "list" and len(node.args) == 1 and t.join(node.type, part.type) == part.type:
                stored = dict(zip(_leaves(node.args[0]), leaves, strict=False))
                for required in (each for rule in tool.require for each in rule.check.conjuncts()):
                    kept = rewrite(required, {old: new for old, new in stored.items() if old.op == "arg"}.get)
                    if kept != required and all(it.op not in ("arg", "actor", "now") for it in kept.walk()):
                        yield from () if reads([kept]) else [_for_each(part, kept)]
        furthest = max(
            (from_end(node) for _, node in nodes if node.args[:1] and node.args[0].type == part.type), default=0
        )
        for end in (constant(-back) for back in range(1, furthest + 1) if furthest > 1):
            earlier = Expr("slice", part.type, (part, Expr("const", t.NONE), end))
            for leaf, bound in zip(leaves, _leaves(Expr("index", item.type, (part, end))), strict=True):
                yield from [_for_each(earlier, test("<=", leaf, bound))] if leaf.type == t.DATETIME else ()


def _relations(parts: Sequence[Expr], measures: Sequence[Expr]) -> Iterator[Expr]:
    texts = [part for part in parts if part.type == t.STR]
    yield from (test("==", a, b) for a, b in combinations(texts, 2))
    for group in (measures, *([part for part in parts if part.type == kind] for kind in (t.DATETIME, t.DATE))):
        for a, b in combinations(group, 2):
            yield from (test("<=", a, b), test("<=", b, a))


def predicates_for(policy: Policy, about: Sequence[Expr], claims: Sequence[Expr], *, rich: bool) -> Predicates:
    """Words for all that bears on `about`. The `claims` are what should be proved, and so the best guesses."""
    places, transitions = cone_of_influence(policy, about)
    tools = [tool for tool in policy.tools.values() if any(transition.tool == tool.name for transition in transitions)]
    parts = parts_of_state(policy, places)
    keeps_text = any(key(t.STR) in keys_in(part) for part in parts)

    def usable(found: Iterable[Expr]) -> list[Expr]:
        general = (_about_state(atom) for atom in dict.fromkeys(found))
        lasting = (atom for atom in general if atom and not has_op(atom, "fact"))
        return [atom for atom in lasting if reads([atom]) <= places and (reads([atom]) or keeps_text)]

    wanted = usable(atom for claim in claims for atom in _conditions(claim, compound=True))
    measures = [part for part in parts if is_number(part.type)]
    gathered = [node for expr in (*about, *claims) for node in expr.walk() if node.op in ("len", "sum")]
    gathered += [
        node for tool in tools for expr in expressions(tool) for node in expr.walk() if node.op in ("len", "sum")
    ]
    measures += [each for each in usable(gathered) if each in gathered]
    measures = list(dict.fromkeys(measures))[:MOST_MEASURES]
    atoms = [*wanted, *control_atoms(parts)]
    atoms += usable(atom for expr in about for atom in _conditions(expr, compound=False))
    atoms += usable(atom for tool in tools for atom in _of_tool(policy, tool))
    signed = [each for each in measures if each.op != "history" or each.value.kind in ("total", "last")]
    atoms += [test("<=", *pair) for each in signed for pair in ((each, constant(0)), (constant(0), each))]
    atoms += [test("<=", part, NOW) for part in parts if part.type == t.DATETIME]
    atoms += _shares(parts)
    atoms += _of_limits(policy, parts)
    atoms += _of_lists(tools, parts)
    if rich:
        atoms += usable(_enabled(tool) for tool in tools)
        atoms += usable(_before_assignments(policy, tools, wanted))
        atoms += _instances(list(dict.fromkeys(atoms)), parts)
        atoms += _remainders(tools, measures)
        atoms += _relations(parts, measures)
    atoms = [atom for atom in atoms if STACK not in reads([atom])] if policy.frames else atoms
    return Predicates(tuple(dict.fromkeys(atoms))[:MOST_ATOMS], tuple(measures), rich)


def state_words(policy: Policy, about: Sequence[Expr]) -> Predicates:
    """The flags and the numbers that bear on `about`, and no conditions on them."""
    words = predicates_for(policy, about, (), rich=False)
    flags = [
        atom for atom in control_atoms(parts_of_state(policy, cone_of_influence(policy, about)[0])) if atom.op != "<"
    ]
    return Predicates(tuple(atom for atom in words.atoms if atom in flags), words.measures)


def _remainders(tools: Iterable[ToolRules], measures: Sequence[Expr]) -> Iterator[Expr]:
    """Guess at remainders. A number that moves in steps of 5 keeps its remainder."""
    for node in (node for tool in tools for expr in expressions(tool) for node in expr.walk()):
        if node.op in ("+", "-") and node.type == t.INT and node.args[0] in measures and node.args[1].op == "const":
            for modulus in (each for each in (2, node.args[1].value) if each > 1 and node.args[1].value % each == 0):
                remainder = Expr("%", t.INT, (node.args[0], constant(modulus)))
                yield from (test("==", remainder, constant(each)) for each in range(min(modulus, 3)))
