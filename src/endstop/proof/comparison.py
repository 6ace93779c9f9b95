"""What one version of a policy admits and another does not."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from endstop.core.codec import Json
from endstop.policy import Policy
from endstop.policy import types as t
from endstop.policy.machine import explain
from endstop.proof.example_runs import Event, Replay, Story
from endstop.proof.goal import Goal
from endstop.proof.ir_analysis import expressions
from endstop.proof.product import GIVEN, MISTYPED, Product, not_compared
from endstop.proof.prover import SECONDS, Prover, proving
from endstop.proof.report import story_json
from endstop.proof.resets import resets
from endstop.proof.smt.terms import FALSE, Term, and_, not_, or_
from endstop.proof.solver import Deadline, until
from endstop.proof.step import Call, Step
from endstop.proof.verdicts import loaded
from endstop.runtime.setup import PolicySource

_Judge = Callable[[Replay, Replay], str]  # what the second says against that which the first lets pass


@dataclass(frozen=True)
class Difference:
    """The answer to one question of `diff`.

    `none` is a proof. With `unknown`, `reason` says why, and no run of up to `depth` calls differs.
    """

    verdict: Literal["found", "none", "unknown"]
    story: Story | None = None
    depth: int | None = None
    reason: str = ""

    def to_json(self) -> dict[str, Json]:
        return {"verdict": self.verdict, "depth": self.depth, "reason": self.reason, **story_json(self.story)}


@dataclass(frozen=True)
class Diff:
    """The four answers of `diff`.

    The first two are about calls, results and final answers. The next two are about calls that both admit.
    `not_compared` names what differs but is beyond the solver. If there is any, no answer is `none`. `resets` names the
    totals that the new policy would not find where the old one kept them.
    """

    only_old_admits: Difference
    only_new_admits: Difference
    only_old_asks: Difference
    only_new_asks: Difference
    not_compared: tuple[str, ...] = ()
    resets: tuple[str, ...] = ()

    @property
    def answers(self) -> dict[str, Difference]:
        return {name: each for name, each in vars(self).items() if isinstance(each, Difference)}

    @property
    def same(self) -> bool:
        return not self.resets and all(each.verdict == "none" for each in self.answers.values())

    def to_json(self) -> dict[str, Json]:
        answers = {name: each.to_json() for name, each in self.answers.items()}
        return {**answers, "not_compared": list(self.not_compared), "resets": list(self.resets)}


def diff(old: PolicySource, new: PolicySource, *, seconds: float = SECONDS) -> Diff:
    """In each direction, a shortest run on which two policies part, or a proof that there is none."""
    old, new = loaded(old), loaded(new)
    new = replace(new) if new is old else new  # a product tells its two sides apart by identity
    with proving(seconds) as deadline:
        old_admits, new_asks = _one_way(Product(old, new), "new", deadline.share(0.5))
        new_admits, old_asks = _one_way(Product(new, old), "old", deadline)
    return Diff(old_admits, new_admits, old_asks, new_asks, tuple(not_compared(old, new)), tuple(resets(old, new)))


def _one_way(pair: Product, second: str, deadline: Deadline) -> tuple[Difference, Difference]:
    denying, asking = [_finish(pair, second)], list[Goal]()
    for name in pair.policy.tools:
        denies, refuses, asks = _differences(pair, name, second)
        denying, asking = [*denying, denies, refuses], [*asking, asks]
    prover = Prover(pair.policy, _confirmation(pair, lambda a, b: "Both admit it."))
    for goals in (denying, asking):
        prover.settle(goals, deadline.share(0.6 if goals is denying else 1.0), until_any=True)
        if stories := [goal.story for goal in goals if goal.story]:
            # Another tool may show a difference in fewer calls.
            for goal in goals:
                calls = min(len(story.steps) for story in stories) - 1 - bool(goal.tool)
                with until(deadline):
                    prover.search.run([goal], deadline.share(0.5), calls)
    return _difference(pair, denying), _difference(pair, asking)


def _difference(pair: Product, goals: list[Goal]) -> Difference:
    depth = min((goal.depth for goal in goals if goal.reachable is None), default=None)
    if stories := [goal.story for goal in goals if goal.story]:
        story = min(stories, key=lambda each: len(each.steps))
        shortest = story.shortest and not pair.gaps and (depth is None or depth >= len(story.steps) - 1)
        return Difference("found", replace(story, shortest=shortest))
    if pair.gaps:
        return Difference("unknown", reason="; ".join(dict.fromkeys(pair.gaps)))
    return Difference("none") if depth is None else Difference("unknown", depth=depth, reason="time ran out")


def _differences(pair: Product, name: str, second: str) -> Iterator[Goal]:
    def calls(step: Step) -> Iterator[Call]:
        both = step.call(name)
        return (Call(step.system, rules, both.scope, both.ending) for rules in pair.tools(name))

    def denies(step: Step) -> Term:
        a, b = calls(step)
        return and_(a.admitted, not_(b.admitted))

    def refuses(step: Step) -> Term:
        a, b = calls(step)
        return and_(a.returned, a.accepted, b.admitted, not_(b.accepted))

    def asks(step: Step) -> Term:
        a, b = calls(step)
        return and_(
            a.admitted, b.admitted, or_(*[and_(it, not_(a.asks.get(role, FALSE))) for role, it in b.asks.items()])
        )

    def denial(a: Replay, b: Replay) -> str:
        breaches = () if a.ruling().breaches else b.ruling().breaches
        return f"The {second} policy denies that call: {explain(breaches)}" if breaches else ""

    def refusal(a: Replay, b: Replay) -> str:
        if a.ruling().breaches or a.machine.is_failure(a.story.last.result) or a.refusal():
            return ""
        breaches = b.refusal()
        return f"The {second} policy refuses that result: {explain(breaches)}" if breaches else ""

    def question(a: Replay, b: Replay) -> str:
        mine, theirs = a.ruling(), b.ruling()
        roles = [role for role, _ in theirs.asks if role not in dict(mine.asks)]
        return f"Only the {second} policy asks: {', '.join(roles)}." if roles and not mine.breaches else ""

    reads = tuple(expressions(pair.policy.tools[name]))
    yield Goal(denies, reads, name, confirm=_confirmation(pair, denial))
    yield Goal(refuses, reads, name, confirm=_confirmation(pair, refusal), outcome="refused")
    yield Goal(asks, reads, name, confirm=_confirmation(pair, question))


def _finish(pair: Product, second: str) -> Goal:
    def condition(step: Step) -> Term:
        a, b = ([step.system.encoder.holds(rule.check, step.scope) for rule in side] for side in pair.finish)
        return and_(*a, not_(and_(*b)))

    def objection(a: Replay, b: Replay) -> str:
        mine, theirs = a.ruling().breaches, b.ruling().breaches
        return f"The {second} policy refuses a final answer: {explain(theirs)}" if theirs and not mine else ""

    return Goal(condition, tuple(rule.check for rule in pair.policy.finish), confirm=_confirmation(pair, objection))


def _confirmation(pair: Product, judge: _Judge) -> Callable[[Story], Story | None]:
    def context(values: dict[str, Json]) -> dict[str, Json]:
        return {name: it for name, it in values.items() if not name.endswith(GIVEN) and values.get(name + GIVEN, True)}

    def confirm(story: Story) -> Story | None:
        steps = tuple(replace(step, args=_arguments(pair.second, step)) for step in story.steps)
        others = tuple(map(context, story.other_contexts))
        story = replace(story, context=context(story.context), other_contexts=others, steps=steps)
        a, b = story.replay(pair.first), story.replay(pair.second)
        return replace(a.story, ending=ending) if a and b and (ending := judge(a, b)) else None

    return confirm


def _arguments(policy: Policy, step: Event) -> dict[str, Json]:
    args = {name: value for name, value in step.args.items() if not name.endswith(MISTYPED)}
    for name in (name for name in args if step.args.get(name + MISTYPED)):
        args[name] = 0 if t.present(policy.rules_for(step.tool).args[name]) == t.BOOL else False
    return args
