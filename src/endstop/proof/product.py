"""Two policies as one, which moves only on calls that both accept. Its states are those of both, side by side."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from endstop.core.results import ToolEffect
from endstop.policy import types as t
from endstop.policy.ir import Expr, Policy, Property, Rule, ToolRules, Tracker, Use, Variable, covers
from endstop.proof.ir_analysis import Rewrite, rewrite, rewrite_block, test
from endstop.proof.normal_form import tool_names, with_plain_keys

GIVEN, MISTYPED = " is given", " is mistyped"  # suffixes that name flags beside a context constant or an argument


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
    """Convert a value to a narrower type. Fails to evaluate where the value does not fit."""
    return expr if expr.type == kind else Expr("convert", kind, (expr,))


def _nothing(kind: t.Type) -> Expr:
    return Expr("unwrap", kind, (Expr("const", t.NONE),))


def _fits(expr: Expr, kind: t.Type) -> Rule:
    missing = test("is_none", _as(expr, kind))
    return Rule("types", test("or", missing, test("not", missing)), "")


def not_compared(old: Policy, new: Policy) -> Iterator[str]:
    """Differences that change what the gate does, but are no part of the formulas."""
    a, b = ([replace(each, line=0) for each in policy.guards] for policy in (old, new))
    names = sorted({each.name for each in (*a, *b)})
    changed = [name for name in names if [it for it in a if it.name == name] != [it for it in b if it.name == name]]
    yield from (f"the guard {name} differs" for name in changed)
    if a != b and not changed:
        yield "the order of their guards differs"
    for x, y in ((old.rules_for(name), new.rules_for(name)) for name in sorted(tool_names([old, new]))):
        if x.errors != y.errors or (x.charges and y.charges and x.trusts_errors != y.trusts_errors):
            yield f"`errors` of {x.name} differs"
        if x.listed and y.listed and x.effect != y.effect:
            yield f"`effect` of {x.name} differs"
    if old.error_prefix != new.error_prefix:
        yield "their `error_prefix` differs"


class Product:
    """The product of two policies.

    The opponent picks values that `first` takes. `gaps` says why a proof about it would not be one about both.
    """

    def __init__(self, first: Policy, second: Policy) -> None:
        self.first, self.second, self.gaps = first, second, list(not_compared(first, second))
        names = tool_names([first, second])
        self._context = self._contexts()
        self._tools = {name: self._signature(name) for name in names}
        self._trackers: dict[Tracker, None] = {}
        self._twins = self._move_alike()
        self._sides = a, b = self._side(first, ""), self._side(second, "" if self._twins else "'")
        if (first.shared or second.shared) and first.shared_key != second.shared_key:
            self.gaps.append("their shared keys differ")
        both = replace(
            a,
            limits={**a.limits, **b.limits},
            state={**a.state, **b.state},
            shared={**a.shared, **b.shared},
            shared_key=a.shared_key or b.shared_key,
            tools={name: self._both(a.tools[name], b.tools[name]) for name in names},
            trackers=tuple(self._trackers),
            finish=a.finish + b.finish,
            properties=self._hints(),
            frames={},  # the two need not nest alike, so each stack is state like any other
        )
        self.policy = with_plain_keys(both)

    def tools(self, name: str) -> tuple[ToolRules, ToolRules]:
        """What each of the two has of the product's rules for a tool."""
        both, (a, b) = self.policy.tools[name], (side.tools[name] for side in self._sides)
        required, approved = len(a.require), len(a.approve)
        return (
            replace(a, require=both.require[:required], approve=both.approve[:approved]),
            replace(b, require=both.require[required:], approve=both.approve[approved:]),
        )

    @property
    def finish(self) -> tuple[tuple[Rule, ...], tuple[Rule, ...]]:
        return self.policy.finish[: len(self.first.finish)], self.policy.finish[len(self.first.finish) :]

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
        a, b, args = self.first.rules_for(name), self.second.rules_for(name), {}
        for arg in {**a.args, **b.args}:
            args[arg] = widest(a.args.get(arg), b.args.get(arg)) or a.args.get(arg) or b.args[arg]
            if arg not in a.args and isinstance(b.args[arg], t.Maybe):
                args[arg + MISTYPED] = t.BOOL
            elif not widest(a.args.get(arg), b.args.get(arg)):
                self.gaps.append(f"the types of {name}.{arg} cannot be compared")
        if (returns := widest(a.returns, b.returns)) is None and b.returns:
            self.gaps.append(f"the types that {name} returns cannot be compared")
        effect: ToolEffect = "write" if all(it.listed and it.effect != "read" for it in (a, b)) else "read"
        return ToolRules(name, effect, args, returns or a.returns, (), (), (), ())

    def _move_alike(self) -> bool:
        """Whether their variables are always equal, so that one copy serves both."""
        a, b = self.first, self.second
        pairs = ((a.rules_for(name), b.rules_for(name)) for name in self._tools)
        same_blocks = all((x.before, x.after) == (y.before, y.after) for x, y in pairs)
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
            if node.op == "used":
                keys = tuple(rewrite(key, translate) for key in node.args)
                return replace(node, args=keys, value=self._limit_name(policy, node.value))
            if node.op in ("arg", "result") and tool:
                kind = tool.args[node.value] if node.op == "arg" else tool.returns or t.NEVER
                return self._view(policy, replace(node, type=kind), node.type)
            return self._history(policy, node, translate) if node.op == "history" else None

        return translate

    def _limit_name(self, policy: Policy, name: str) -> str:
        return f"{name} of the {'first' if policy is self.first else 'second'}"

    def _history(self, policy: Policy, node: Expr, translate: Rewrite) -> Expr:
        tracker, keys = node.value, tuple(rewrite(key, translate) for key in node.args)
        tool, declared = self._tools[tracker.tool], policy.rules_for(tracker.tool).args
        covered = [each for each in self._tools.values() if covers(tracker.tool, each.name)]
        if tracker.kind == "last" and any(each.returns != tool.returns for each in covered):
            self.gaps.append(f"the results of {tool.name} cannot be compared")
            return _nothing(node.type)
        for name in filter(None, (*tracker.keys, tracker.summed)):
            if any(t.join(each.args[name], declared[name]) is None for each in covered):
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
            own, change = policy.rules_for(name), self._translator(policy, mark, wide)
            typed = [_fits(rewrite(Expr("arg", kind, value=arg), change), kind) for arg, kind in own.args.items()]
            flags = [arg + MISTYPED for arg in own.args if arg + MISTYPED in wide.args]
            typed += [Rule("types", test("not", Expr("arg", t.BOOL, value=flag)), "") for flag in flags]
            returned = [_fits(rewrite(Expr("result", kind), change), kind) for kind in filter(None, [own.returns])]
            tools[name] = replace(
                wide,
                require=(*typed, *rules(own.require, change)),
                approve=rules(own.approve, change),
                ensure=(*returned, *rules(own.ensure, change)),
                before=rewrite_block(own.before, change, lambda variable: variable + mark),
                after=rewrite_block(own.after, change, lambda variable: variable + mark),
                charges=tuple(
                    Use(self._limit_name(policy, use.limit), rewrite(use.key, change), rewrite(use.amount, change))
                    for use in own.charges
                ),
            )
        return replace(
            policy,
            context=self._context,
            state=renamed(policy.state),
            shared=renamed(policy.shared),
            shared_key=policy.shared_key and rewrite(policy.shared_key, outside),
            tools=tools,
            limits={
                (key := self._limit_name(policy, name)): replace(limit, name=key, max=rewrite(limit.max, outside))
                for name, limit in policy.limits.items()
            },
            finish=rules(policy.finish, outside),
        )

    def _both(self, a: ToolRules, b: ToolRules) -> ToolRules:
        blocks = ("before", "after") * (not self._twins)
        joined = {
            name: getattr(a, name) + getattr(b, name) for name in ("require", "approve", "ensure", "charges", *blocks)
        }
        return replace(a, **joined)

    def _hints(self) -> tuple[Property, ...]:
        """Guesses for the prover: that variables of the same name stay equal."""
        mine, theirs = ({**side.state, **side.shared} for side in self._sides)
        pairs = [(each, theirs[name + "'"]) for name, each in mine.items() if name + "'" in theirs]
        return tuple(
            Property(a.name, "always", test("==", *(Expr("var", each.type, value=each.name) for each in (a, b))), "")
            for a, b in pairs
            if t.join(a.type, b.type)
        )
