"""Two policies as one, which moves only on calls that both accept. Its states are those of both, side by side."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from endstop.policy import types as t
from endstop.policy.ir import Expr, Policy, Property, Rule, ToolRules, Tracker, Variable
from endstop.proof.syntax import Rewrite, constant, rewrite, rewrite_block, test

GIVEN, MISTYPED = " is given", " is mistyped"  # suffixes that name flags beside a context constant or an argument
_NEVER, _ALWAYS = (Rule(name, constant(value), str(value)) for name, value in (("others", False), ("operator", True)))


def widest(first: t.Type | None, second: t.Type | None) -> t.Type | None:
    """A type for all the JSON that `first` takes, which also shows if `second` takes it. `None` is no declaration.

    Where only `second` wants a value, `None` stands for all that do not fit. Gives `None` if there is no such type.
    """
    if first is None or second is None:
        return first or (None if second is None or isinstance(second, t.Maybe) else t.Maybe(second))
    if isinstance(first, t.Maybe) or isinstance(second, t.Maybe):
        item = widest(t.present(first), t.present(second))
        return item and (t.Maybe(item) if isinstance(first, t.Maybe) else item)
    if isinstance(first, t.Record) and isinstance(second, t.Record):
        a, b = dict(first.fields), dict(second.fields)
        fields = [(name, widest(a.get(name), b.get(name))) for name in sorted({*a, *b})]
        kept = tuple((name, kind) for name, kind in fields if kind)
        return t.Record(kept, first.name) if len(kept) == len(fields) else None
    if (
        isinstance(first, t.ListOf | t.DictOf)
        and isinstance(second, t.ListOf | t.DictOf)
        and type(first) is type(second)
    ):
        item = widest(first.item, second.item)
        return item and type(first)(item)
    return first if first == second or (t.join(first, second) and not isinstance(first, t.SetOf)) else None


def _as(expr: Expr, kind: t.Type) -> Expr:
    """Fails to evaluate where the value does not fit."""
    return expr if expr.type == kind else Expr("convert", kind, (expr,))


def _nothing(kind: t.Type) -> Expr:
    return Expr("unwrap", kind, (Expr("const", t.NONE),))


def _fits(expr: Expr, kind: t.Type) -> Rule:
    missing = test("is_none", _as(expr, kind))
    return Rule("types", test("or", missing, test("not", missing)), "")


def entry(policy: Policy, name: str) -> ToolRules:
    """A tool's rules, with `others` written out."""
    require, approve = (_NEVER,) * (policy.others == "deny"), (_ALWAYS,) * (policy.others == "ask")
    return policy.tools.get(name) or ToolRules(name, "write", {}, None, require, approve, (), ())


def not_compared(old: Policy, new: Policy) -> Iterator[str]:
    """Differences that change what the gate does, but are no part of the formulas."""
    a, b = ({each.name: replace(each, line=0) for each in policy.guards} for policy in (old, new))
    yield from (f"the guard {name} differs" for name in sorted({*a, *b}) if a.get(name) != b.get(name))
    if a == b and list(a) != list(b):
        yield "the order of their guards differs"
    for name in sorted({*old.tools, *new.tools}):
        if entry(old, name).errors != entry(new, name).errors:
            yield f"`errors` of {name} differs"
        if name in old.tools and name in new.tools and old.tools[name].effect != new.tools[name].effect:
            yield f"`effect` of {name} differs"
    if old.error_prefix != new.error_prefix:
        yield "their `error_prefix` differs"


class Product:
    """The opponent picks values that `first` takes. `gaps` says why a proof about the pair would not be one about both.

    `sides` are the two policies in the pair's terms.
    """

    def __init__(self, first: Policy, second: Policy) -> None:
        self.first, self.second, self.gaps = first, second, list(not_compared(first, second))
        names = [*first.tools, *(name for name in second.tools if name not in first.tools)]
        names.append(next(name for at in range(len(names) + 1) if (name := f"another_tool{at or ''}") not in names))
        self._context = self._contexts()
        self._tools = {name: self._signature(name) for name in names}
        self._trackers: dict[Tracker, None] = {}
        self._twins = self._move_alike()
        self.sides = self._side(first, ""), self._side(second, "" if self._twins else "'")
        a, b = self.sides
        if (first.shared or second.shared) and first.shared_key != second.shared_key:
            self.gaps.append("their shared keys differ")
        self.policy = replace(
            a,
            state={**a.state, **b.state},
            shared={**a.shared, **b.shared},
            shared_key=a.shared_key or b.shared_key,
            tools={name: self._both(a.tools[name], b.tools[name]) for name in names},
            trackers=tuple(self._trackers),
            finish=a.finish + b.finish,
            properties=self._hints(),
            frames={},  # the two need not nest alike, so each stack is state like any other
        )

    def _contexts(self) -> dict[str, Variable]:
        found = {}
        for name, variable in {**self.second.context, **self.first.context}.items():
            other = self.second.context.get(name, variable)
            found[name] = variable
            if other.type != variable.type:
                self.gaps.append(f"context.{name} changed its type")
            elif variable.start and other.start and variable.start != other.start:
                found[name + GIVEN] = Variable(name + GIVEN, t.BOOL, None)
        return found

    def _signature(self, name: str) -> ToolRules:
        a, b, args = entry(self.first, name), entry(self.second, name), {}
        for arg in {**a.args, **b.args}:
            args[arg] = widest(a.args.get(arg), b.args.get(arg)) or a.args.get(arg) or b.args[arg]
            if arg not in a.args and isinstance(b.args[arg], t.Maybe):
                args[arg + MISTYPED] = t.BOOL
            elif not widest(a.args.get(arg), b.args.get(arg)):
                self.gaps.append(f"the types of {name}.{arg} cannot be compared")
        if (returns := widest(a.returns, b.returns)) is None and b.returns:
            self.gaps.append(f"the types that {name} returns cannot be compared")
        return ToolRules(name, a.effect, args, returns or a.returns, (), (), (), ())

    def _move_alike(self) -> bool:
        """Whether their variables are always equal, so that one copy serves both."""
        a, b = self.first, self.second
        same_blocks = all(entry(a, name).after == entry(b, name).after for name in self._tools)
        return (a.state, a.shared, a.context) == (b.state, b.shared, b.context) and same_blocks

    def _view(self, policy: Policy, expr: Expr, kind: t.Type) -> Expr:
        """One of the pair's values, as `policy` declares it."""
        comparable = policy is self.first or (expr.type != t.NEVER and widest(expr.type, kind) == expr.type)
        return _as(expr, kind) if comparable else _nothing(kind)

    def _translator(self, policy: Policy, mark: str, tool: ToolRules | None) -> Rewrite:
        def translate(node: Expr) -> Expr | None:
            if node.op == "var" and node.value in policy.context:
                given = self._view(policy, replace(node, type=self._context[node.value].type), node.type)
                if (flag := node.value + GIVEN) in self._context and (start := policy.context[node.value].start):
                    return Expr("if", node.type, (Expr("var", t.BOOL, value=flag), given, start))
                return given
            if node.op == "var":
                return replace(node, value=node.value + mark)
            if node.op in ("arg", "result") and tool:
                kind = tool.args[node.value] if node.op == "arg" else tool.returns or t.NEVER
                return self._view(policy, replace(node, type=kind), node.type)
            return self._history(policy, node, translate) if node.op == "history" else None

        return translate

    def _history(self, policy: Policy, node: Expr, translate: Rewrite) -> Expr:
        tracker, keys = node.value, tuple(rewrite(key, translate) for key in node.args)
        tool, declared = self._tools[tracker.tool], policy.tools[tracker.tool].args
        for name in filter(None, (*tracker.keys, tracker.summed)):
            if t.join(tool.args[name], declared[name]) is None:
                self.gaps.append(f"the history of {tool.name}.{name} cannot be compared")
                return _nothing(node.type)
        self._trackers[tracker] = None
        if tracker.kind != "last":
            return replace(node, args=keys)
        read = Expr("history", t.maybe(tool.returns or t.NEVER), keys, tracker)
        return self._view(policy, read, node.type) if tool.returns else Expr("const", t.NONE)

    def _side(self, policy: Policy, mark: str) -> Policy:
        def rules(group: tuple[Rule, ...], change: Rewrite) -> tuple[Rule, ...]:
            return tuple(replace(rule, check=rewrite(rule.check, change)) for rule in group)

        def renamed(variables: Mapping[str, Variable]) -> dict[str, Variable]:
            return {name + mark: replace(each, name=name + mark) for name, each in variables.items()}

        tools, outside = {}, self._translator(policy, mark, None)
        for name, wide in self._tools.items():
            own, change = entry(policy, name), self._translator(policy, mark, wide)
            typed = [_fits(rewrite(Expr("arg", kind, value=arg), change), kind) for arg, kind in own.args.items()]
            flags = [arg + MISTYPED for arg in own.args if arg + MISTYPED in wide.args]
            typed += [Rule("types", test("not", Expr("arg", t.BOOL, value=flag)), "") for flag in flags]
            returned = [_fits(rewrite(Expr("result", kind), change), kind) for kind in filter(None, [own.returns])]
            tools[name] = replace(
                wide,
                require=(*typed, *rules(own.require, change)),
                approve=rules(own.approve, change),
                ensure=(*returned, *rules(own.ensure, change)),
                after=rewrite_block(own.after, change, lambda variable: variable + mark),
            )
        return replace(
            policy,
            context=self._context,
            state=renamed(policy.state),
            shared=renamed(policy.shared),
            shared_key=policy.shared_key and rewrite(policy.shared_key, outside),
            tools=tools,
            finish=rules(policy.finish, outside),
        )

    def _both(self, a: ToolRules, b: ToolRules) -> ToolRules:
        after = a.after if self._twins else a.after + b.after
        return replace(
            a, require=a.require + b.require, approve=a.approve + b.approve, ensure=a.ensure + b.ensure, after=after
        )

    def _hints(self) -> tuple[Property, ...]:
        """Guesses for the prover: that variables of the same name stay equal."""
        mine, theirs = ({**side.state, **side.shared} for side in self.sides)
        pairs = [(each, theirs[name + "'"]) for name, each in mine.items() if name + "'" in theirs]
        return tuple(
            Property(a.name, "always", test("==", *(Expr("var", each.type, value=each.name) for each in (a, b))), "")
            for a, b in pairs
            if t.join(a.type, b.type)
        )
