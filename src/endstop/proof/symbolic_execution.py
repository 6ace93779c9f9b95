"""Runs statements on symbolic values.

A loop over a bounded list is unrolled. One over a list of any length is summarised, on the strength of three truths:
a number that is only added to ends as the sum of what was added; a collection's size moves by what the passes put in
and take out; and anything else ends as the last pass that touched it left it. What that pass began with is
unknown, so the summary over-approximates.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from endstop.policy import types as t
from endstop.policy.ir import Assign, Delete, Expr, For, If, SetUpdate, Statement
from endstop.proof.ir_analysis import Update, is_number, statements, updates, written
from endstop.proof.smt import tables
from endstop.proof.smt.encoder import Encoder, Scope
from endstop.proof.smt.terms import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Term,
    add,
    address,
    and_,
    eq,
    implies,
    ite,
    le,
    mul,
    neg,
    not_,
    number,
    or_,
    truth,
)
from endstop.proof.smt.values import Entry, Measure, Table, Value, choose, equal, optional, remembered


@dataclass(frozen=True)
class _Write:
    """Each function takes the key of an entry, or `None` for the whole variable.

    `grows` and `shrinks` count the entries that it puts in and takes out.
    """

    variable: str
    touches: Callable[[Value], Term]
    adds: Callable[[Value], Term]
    grows: Callable[[], Term]
    shrinks: Callable[[], Term]


class Execution:
    """Runs statements on symbolic values. `scope` is the result, and `fails` the condition under which one fails."""

    def __init__(self, encoder: Encoder, kinds: Mapping[str, t.Type], scope: Scope) -> None:
        self._encoder, self._kinds = encoder, kinds
        self.scope, self.fails = scope, FALSE
        self._writes: list[_Write] = []

    def run(self, block: Sequence[Statement], guard: Term = TRUE) -> "Execution":
        for statement in block:
            if isinstance(statement, If):
                passes = self._value(statement.test, guard)
                self._branch(passes, statement.then, statement.otherwise, guard)
            elif isinstance(statement, For):
                self._loop(statement, self._value(statement.items, guard), guard)
            else:
                self._update(statement, guard)
        return self

    def _value(self, expr: Expr, guard: Term) -> Value:
        value, fails = self._encoder.encode(expr, self.scope)
        self._fail(guard, fails)
        return value

    def _fail(self, guard: Term, fails: Term) -> None:
        self.fails = or_(self.fails, and_(guard, fails))

    def _set(self, changed: Mapping[str, Value]) -> None:
        self.scope = replace(self.scope, variables={**self.scope.variables, **changed})

    def _branch(self, passes: Term, then: Sequence[Statement], otherwise: Sequence[Statement], guard: Term) -> None:
        before = self.scope
        taken = self.run(then, and_(guard, passes)).scope.variables
        self.scope = before
        skipped = self.run(otherwise, and_(guard, not_(passes))).scope.variables
        self._set({name: choose(passes, taken[name], skipped[name]) for name in taken})

    def _update(self, statement: Update, guard: Term) -> None:
        keys = [self._value(key, guard) for key in statement.keys]
        value = TRUE
        if not isinstance(statement, Delete):
            value = self._value(statement.value if isinstance(statement, Assign) else statement.item, guard)
        if value is None or any(key is None for key in keys):
            return

        def changed(holder: Value, keys: list[Value]) -> Value:
            if not keys and isinstance(statement, Assign):
                return value
            table = optional(holder).value
            self._fail(guard, TRUE if table is None else optional(holder).none)
            if table is None:
                return holder
            if not keys and isinstance(statement, SetUpdate):
                return tables.stored(table, value, value, truth(statement.add), statement.item.type)
            present, entry = table.at(keys[0])
            if len(keys) > 1 or not isinstance(statement, Assign):
                self._fail(guard, not_(present))
            if len(keys) == 1 and isinstance(statement, Delete):
                return holder if entry is None else tables.stored(table, keys[0], entry, FALSE)
            return holder if (entry := changed(entry, keys[1:])) is None else tables.stored(table, keys[0], entry)

        first = keys[0] if keys else value if isinstance(statement, SetUpdate) else None
        step = _increment(statement)
        amount = ZERO if step is None else self._encoder.encode(step, self.scope).value
        amount = neg(amount) if step and isinstance(statement, Assign) and statement.value.op == "-" else amount

        def touches(key: Value) -> Term:
            return guard if key is None or first is None else and_(guard, equal(key, first))

        resizes, holder = _resizes(statement), optional(self.scope.variables[statement.variable]).value

        def once(way: int) -> Term:
            if resizes != way or holder is None:
                return ZERO
            had = holder.at(first)[0]
            return ite(and_(guard, not_(had) if way > 0 else had), ONE, ZERO)

        self._writes.append(
            _Write(
                statement.variable,
                touches,
                lambda key: ite(touches(key), amount, ZERO),
                lambda: once(1),
                lambda: once(-1),
            )
        )
        self._set({statement.variable: changed(self.scope.variables[statement.variable], keys)})

    def _loop(self, loop: For, items: Table, guard: Term) -> None:
        if items.keys is not None:
            for present, _, item in self._encoder.dense(items).entries:
                self.scope = self.scope.binding(loop.local, item)
                self._branch(present, loop.body, (), guard)
            return
        encoder, scope = self._encoder, self.scope
        name, outer = encoder.unique("loop"), tuple(encoder.bound)

        def one_pass(key: Value) -> Entry:
            present, item = items.at(key)
            if present is FALSE:
                return FALSE, None
            place = (*outer, *encoder.as_arguments(key, items.key)[1])
            midway = {each: encoder.unknown(self._kinds[each], f"{name} {each}", place) for each in written(loop.body)}
            inside = replace(scope.binding(loop.local, item), variables={**scope.variables, **midway})
            return present, Execution(encoder, self._kinds, inside).run(loop.body)

        passes = Table(encoder, "view", items.key, None, one_pass, lambda: items.size)
        self._fail(guard, passes.some(lambda _, run: run.fails))
        for variable in written(loop.body):
            self._summarise(loop, passes, variable, guard)

    def _summarise(self, loop: For, passes: Table, variable: str, guard: Term) -> None:
        encoder, before, kind = self._encoder, self.scope.variables[variable], self._kinds[variable]
        name, outer = encoder.unique("last pass"), tuple(encoder.bound)
        mine = [each for each in updates(loop.body) if each.variable == variable]

        def touched(run: Execution, key: Value) -> Term:
            return or_(*[write.touches(key) for write in run._writes if write.variable == variable])

        def over_passes(measure: Callable[[_Write], Term]) -> Term:
            return passes.total(lambda _, run: add(*[measure(w) for w in run._writes if w.variable == variable]))

        def added(key: Value) -> Term:
            return over_passes(lambda write: write.adds(key))

        ever = remembered(lambda key: passes.some(lambda _, run: touched(run, key)))

        def left_by_last_pass(key: Value, place: tuple[Term, ...]) -> Value:
            present, run = passes.at(encoder.unknown(passes.key, name, (*outer, *place)))
            if run is None:
                return before
            encoder.assume(implies(ever(key), and_(present, touched(run, key))))
            return run.scope.variables[variable]

        self._writes.append(
            _Write(
                variable,
                lambda key: and_(guard, ever(key)),
                lambda key: ite(guard, added(key), ZERO),
                lambda: ite(guard, over_passes(lambda write: write.grows()), ZERO),
                lambda: ite(guard, over_passes(lambda write: write.shrinks()), ZERO),
            )
        )
        only_adds = all(map(_increment, mine))
        if only_adds and is_number(kind):
            self._set({variable: add(before, added(None))})
        elif isinstance(kind, t.SetOf | t.DictOf) and all(s.keys or isinstance(s, SetUpdate) for s in mine):
            key_type = kind.item if isinstance(kind, t.SetOf) else t.STR

            def find(key: Value) -> Entry:
                present, held = before.at(key)
                if only_adds:
                    total = add(ZERO if held is None else ite(present, held, ZERO), added(key))
                    return or_(present, ever(key)), total
                if kind == t.SetOf(t.STR) and len(ways := set(map(_resizes, mine))) == 1:
                    kept = or_(present, ever(key)) if ways == {1} else and_(present, not_(ever(key)))
                    return (FALSE, None) if optional(key).value is None else (kept, optional(key).value)
                after = left_by_last_pass(key, encoder.as_arguments(key, key_type)[1])
                return choose(ever(key), after.at(key), (present, held))  # type: ignore[no-any-return]

            def sized() -> Term:
                size = encoder.open_size(unsized)
                most, fewest = over_passes(lambda write: write.grows()), over_passes(lambda write: write.shrinks())
                encoder.assume(eq(add(size, fewest), add(before.size, most)))
                if not any(isinstance(each, For) for each in statements(loop.body)):
                    each_pass = mul(number(len(mine)), passes.size)
                    encoder.assume(and_(le(most, each_pass), le(fewest, each_pass)))
                return size

            def summed(weight: Measure) -> Term:
                sample = encoder.fresh(kind.item) if only_adds else None
                if only_adds and address(weight(encoder.fresh(t.STR), sample)) == address(sample):  # the values' sum
                    return add(before.total(weight), added(None))
                return encoder.open_sum(unsized, weight)

            unsized = Table(encoder, before.shape, key_type, None, find)
            table = Table(encoder, before.shape, key_type, None, find, sized, summed=summed)
            self._set({variable: table})
        else:
            self._set({variable: choose(ever(None), left_by_last_pass(None, ()), before)})


def _resizes(statement: Update) -> int:
    """1 if it can put an entry into its variable, and -1 if it can take one out."""
    if isinstance(statement, SetUpdate):
        return 0 if statement.keys else 1 if statement.add else -1
    return 0 if len(statement.keys) != 1 else -1 if isinstance(statement, Delete) else 1


def _increment(statement: Update) -> Expr | None:
    """The `e` of `x += e` or `x -= e`, where `x` is a number in a variable, `d[key]` or `d.get(key, 0)`."""
    if not isinstance(statement, Assign) or statement.value.op not in ("+", "-") or not is_number(statement.value.type):
        return None
    held, step = statement.value.args
    if statement.keys:
        if held.op == "if" and _is_get_or_zero(*held.args):
            held = held.args[1]
        if held.op != "lookup" or held.args[1:] != statement.keys:
            return None
        held = held.args[0]
    return step if held.op == "var" and held.value == statement.variable else None


def _is_get_or_zero(has: Expr, entry: Expr, default: Expr) -> bool:
    is_get = has.op == "in" and entry.op == "lookup" and has.args == entry.args[::-1]
    return is_get and default.op == "const" and default.value == 0
