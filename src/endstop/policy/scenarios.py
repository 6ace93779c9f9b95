"""Reads and runs a policy's `tests`. They step its state machine, so they need no model, tool, journal or clock."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import NamedTuple

from endstop.core.codec import Json, loads
from endstop.core.errors import CodecError, UsageError, suggestion
from endstop.core.events import ROOT_ACTOR
from endstop.policy.changes import SharedState
from endstop.policy.checker import Checker
from endstop.policy.declarations import entries_of
from endstop.policy.document import Document, Node
from endstop.policy.evaluate import FAILURES, constant
from endstop.policy.explanation import Evaluation
from endstop.policy.facts import FactCall, fact_call
from endstop.policy.ir import Policy
from endstop.policy.judging import Breach, Ruling, explain
from endstop.policy.machine import Attempt, Machine
from endstop.policy.names import Names
from endstop.policy.syntax import MAX_NESTING, Invalid, parse_expression
from endstop.policy.totals import Totals
from endstop.policy.types import DATE, DATETIME, DURATION, STR, DictOf, ListOf, Record, SetOf, Type, present, widened
from endstop.policy.values import parse_time

START = datetime(2030, 1, 7, 12, tzinfo=UTC)  # a Monday
MAX_VALUES = 100_000

TEST_KEYS = ("context", "facts", "steps")
STEP_KEYS = {
    "call": ("args", "actor", "expect", "rules", "answer", "result", "error"),
    "finish": ("actor", "rules"),
    "user": (),
    "run": (),
}
COMMON_STEP_KEYS = ("at", "wait", "facts")


class Result(NamedTuple):
    """The result of one test.

    `problem` is empty if the test passed. Otherwise `line` is the step's, and `rules` are those of its call.
    """

    name: str
    line: int
    problem: str = ""
    rules: tuple[Evaluation, ...] = ()


class _Failed(Exception):
    def __init__(self, problem: str, rules: tuple[Evaluation, ...] = ()) -> None:
        self.problem, self.rules = problem, rules


Translate = Callable[[str, dict[str, Json]], tuple[str, Mapping[str, Json]]]


def run_tests(
    policy: Policy, *, context: Mapping[str, Json] | None = None, translate: Translate | None = None
) -> Iterator[Result]:
    """The tests of the top file, each from an empty journal. A test that is written wrongly raises `PolicyError`.

    `context` and `translate` are for a host that supplies context, and rewrites calls before the policy sees them.
    """
    values = count()
    for name, node in entries_of(Document(policy.source, policy.path).root.entries(), "tests").items():
        entry = node.entries(TEST_KEYS)
        if "steps" not in entry:
            raise node.error(f"the test {name!r} needs `steps`, a list such as `- call: pay`")
        scenario = _Scenario(policy, node, values, dict(context or {}), translate)
        for step in entry["steps"].items():
            try:
                scenario.take(step)
            except _Failed as failure:
                yield Result(name, step.line, failure.problem, failure.rules)
                break
        else:
            yield Result(name, node.line)


class _Scenario:
    def __init__(
        self, policy: Policy, test: Node, values: Iterator[int], context: dict[str, Json], translate: Translate | None
    ) -> None:
        self._policy, self._values, self._now = policy, values, START
        self._totals, self._shared = Totals(), dict[str | None, SharedState]()
        self._facts: dict[FactCall | str, Json] = {}
        self._context, self._translate = context, translate
        self._has_called = False
        entry = test.entries()
        self._set_facts(entry)
        self._start_run(entries_of(entry, "context"), test)

    def take(self, step: Node) -> None:
        kinds = [key for key in step.entries() if key in STEP_KEYS]
        if len(kinds) != 1:
            raise step.error(f"a step has exactly one of: {', '.join(STEP_KEYS)}")
        entry = step.entries((kinds[0], *STEP_KEYS[kinds[0]], *COMMON_STEP_KEYS))
        self._set_clock(entry)
        self._set_facts(entry)
        actor = entry["actor"].text() if "actor" in entry else ROOT_ACTOR
        if "user" in entry:
            self._machine.hear(entry["user"].text())
        elif "run" in entry:
            self._start_run(entry["run"].entries(), step)
        elif "call" in entry:
            self._call(entry, actor)
        else:
            used = self._totals.used(self._machine.finish_charges(self._now))
            _, ruling = self._with_facts(self._machine.check_finish, Attempt("", {}, self._now, actor, used=used))
            expected = entry["finish"].choice(("allow", "deny"))
            _compare("finish", entry, expected, ruling.decision, ruling.breaches, ())

    def _start_run(self, context: dict[str, Node], place: Node) -> None:
        declared = self._policy.context
        for name, node in context.items():
            if name not in declared:
                raise node.error(f"the policy has no {name!r} in its context. {suggestion(name, declared)}")
            self._context[name] = self._json(node, declared[name].type)
        try:
            self._machine = Machine(self._policy, self._context)
            self._state = self._shared.setdefault(self._machine.shared_key(), SharedState())
        except UsageError as error:
            raise place.error(f"{str(error).partition(' Give ')[0]} Set it in the test's `context`") from None
        self._machine.load_shared(self._state.json())

    def _set_clock(self, entry: dict[str, Node]) -> None:
        earlier = self._now
        if "at" in entry:
            if not isinstance(moment := parse_time(entry["at"].text().strip(), "datetime"), datetime):
                raise entry["at"].error("`at` takes a time in ISO 8601, such as 2030-01-07T09:00:00+01:00")
            self._now = moment.astimezone(UTC)
        if "wait" in entry:
            with entry["wait"].reading() as text:
                length = Checker().expect(parse_expression(text), Names({}, has_time=False), DURATION)
                try:
                    self._now += max(constant(length), timedelta(0))
                except FAILURES:
                    raise Invalid("this wait is too long") from None
        if self._now < earlier and self._has_called:
            raise entry["at"].error(f"time cannot go back from {earlier.isoformat()}. Give the first step an `at`")

    def _set_facts(self, entry: dict[str, Node]) -> None:
        """A key is a call, such as `on_list("a")`, or a fact's name for all its other calls."""
        declared = self._policy.facts
        for written, node in entries_of(entry, "facts").items():
            if written in declared:
                self._facts[written] = self._json(node, declared[written].returns)
                continue
            try:
                call = Checker().check(parse_expression(written), Names({}, facts=declared))
                if call.op != "fact":
                    raise Invalid("this is no call of a fact")
                asked = fact_call(call.value, [constant(arg) for arg in call.args])
            except (Invalid, *FAILURES) as error:
                hint = error if "(" in written else suggestion(written, declared)
                raise node.error(f"expected a fact's name, or its call with constants. {hint}") from None
            self._facts[asked] = self._json(node, call.type)

    def _with_facts(self, judge: Callable[[Attempt], Ruling], attempt: Attempt) -> tuple[Attempt, Ruling]:
        while (ruling := judge(attempt)).needs:
            for call in ruling.needs:
                if (key := call if call in self._facts else call.name) not in self._facts:
                    raise _Failed(f"A rule needs the fact {call.name} for {call.args}. Give it under `facts`.")
                attempt = attempt._replace(facts={**attempt.facts, call: self._facts[key]})
        return attempt, ruling

    def _call(self, entry: dict[str, Node], actor: str) -> None:
        machine, tool = self._machine, entry["call"].text()
        rules, self._has_called = self._policy.rules_for(tool), True
        args = {name: self._json(node, rules.args.get(name)) for name, node in entries_of(entry, "args").items()}
        expected = entry["expect"].choice(("allow", "ask", "deny", "withhold")) if "expect" in entry else "allow"
        is_rejected = "answer" in entry and entry["answer"].choice(("approve", "reject")) == "reject"
        attempt = Attempt(*(self._translate(tool, args) if self._translate else (tool, args)), self._now, actor)
        rules = self._policy.rules_for(attempt.tool)
        charges = machine.charges(attempt)
        attempt, ruling = self._with_facts(machine.check, attempt._replace(used=self._totals.used(charges)))
        seen, found, named = machine.explain(attempt), str(ruling.decision), ruling.breaches or ruling.asks
        if not ruling.breaches and not (ruling.asks and is_rejected):
            reserved = self._totals.reserve(charges, self._now)
            machine.begin(attempt)
            self._state.apply(machine.changes)
            result = self._json(entry["result"], rules.returns) if "result" in entry else None
            if "error" in entry or machine.is_failure(result):
                machine.fail(attempt)
                # Under `errors: doubt`, the call may have happened.
                self._totals.release(reserved if rules.errors == "failed" or rules.effect == "read" else ())
            else:
                attempt, _ = self._with_facts(lambda each: machine.review(each, result), attempt)
                if breaches := machine.succeed(attempt, result):
                    found, named = "withhold", breaches
                self._state.apply(machine.changes)
        _compare(tool, entry, expected, found, named, seen)

    def _json(self, node: Node, kind: Type | None, depth: int = 0) -> Json:
        """A plain scalar is text where text is declared, so `007` and `no` stay as written. A quoted one always is."""
        if depth > MAX_NESTING or next(self._values) > MAX_VALUES:
            raise node.error(f"the tests hold more than {MAX_VALUES} values, or one nested over {MAX_NESTING} deep")
        kind = kind and widened(present(kind))
        inner = kind.item if isinstance(kind, ListOf | SetOf | DictOf) else None
        if node.is_mapping:
            fields = dict(kind.fields) if isinstance(kind, Record) else {}
            return {key: self._json(each, fields.get(key, inner), depth + 1) for key, each in node.entries().items()}
        if node.raw.id == "sequence":
            return [self._json(each, inner, depth + 1) for each in (node.items() if node.raw.value else ())]
        text = node.text()
        if not node.raw.style and text in ("", "~", "null"):
            return None
        if not node.raw.style and kind not in (STR, DATE, DATETIME):
            with suppress(CodecError):
                return loads(text.lower() if text in ("True", "False") else text)
        return text


def _compare(
    what: str,
    entry: dict[str, Node],
    expected: str,
    found: str,
    named: tuple[Breach, ...],
    seen: tuple[Evaluation, ...],
) -> None:
    if found != expected:
        raise _Failed(f"{what}: expected {expected}, found {found}. {explain(named)}".strip(), seen)
    names = sorted({each.rule for each in named})
    if "rules" in entry and (wanted := sorted({each.text() for each in entry["rules"].items()})) != names:
        raise _Failed(f"{what}: expected {found} by {', '.join(wanted)}, found by {', '.join(names) or 'none'}.", seen)
