"""What every pattern and every team must do. A test module gives one scripted case, and inherits the tests:

class TestMine(Suite):
    case = Case(mine, reply, expect="42")

    @pytest.mark.heavy
    def test_on_the_embedded_model(self):
        run_embedded(mine, "What is 6 times 7?")
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pytest

from endstop import Agent, Budget, Resolve, Why, events, tool
from endstop.core.codec import dumps
from endstop.core.outcome import ANSWERED
from endstop.journal import SqliteStore
from endstop.models.local import LocalModel
from endstop.testing import FunctionModel
from tests.patterns.rephrasing_model import PHRASINGS, VariedModel
from tests.support import policy

RUN = "r"

NO_TOOLS = """
others: allow
tools:
  lookup: {effect: read, require: {closed: "False"}}
  record: {require: {closed: "False"}}
"""
NO_ANSWER = """
others: allow
tools: {}
finish: {closed: "False"}
"""


class World:
    """What one process sees: the read `lookup(query)`, the write `record(text)`, and models that count their calls."""

    def __init__(self, phrasing=None):
        self.phrasing = phrasing
        self.read, self.wrote, self.asked = [], [], 0

        @tool(effect="read")
        def lookup(query: str) -> str:
            """Look a fact up."""
            self.read.append(query)
            return f"fact about {query}"

        @tool
        def record(text: str) -> str:
            """Write a line in the log book."""
            self.wrote.append(text)
            return "recorded"

        self.lookup, self.record, self.tools = lookup, record, [lookup, record]

    def model(self, reply, **options):
        def counted(messages):
            self.asked += 1
            return reply(messages)

        if self.phrasing is not None:
            return VariedModel(counted, self.phrasing, **options)
        return FunctionModel(counted, **options)


@dataclass(frozen=True)
class Case:
    """`reply(messages)` scripts the model, and must keep no state. `expect` is the answer, or a test of it.

    `build(world)` gives more of `Agent`'s arguments, or others. It is called anew for each process, so it is the place
    for a team's members (with `world.model(...)` and `world.tools`) and for a pattern that holds a store.
    `writes` is what `record` must be given, in any order. `offers_after` is the number of steps from which a run that
    is cut short must have a best answer so far, and `None` for a pattern that has no answer until its last step.
    """

    pattern: Any
    reply: Callable
    expect: Any
    task: str = "What is 6 times 7?"
    build: Callable[[World], dict] = lambda world: {}
    writes: tuple[str, ...] = ()
    offers_after: int | None = None

    def start(self, phrasing=None, **changes):
        world = World(phrasing)
        usual = {"model": world.model(self.reply), "tools": world.tools, "pattern": self.pattern}
        usual |= {"journal": ":memory:", "budget": Budget(steps=500)}
        return world, Agent(**{**usual, **self.build(world), **changes})

    def run(self, **changes):
        world, agent = self.start(**changes)
        return world, agent, agent.run_sync(self.task, run_id=RUN)

    def check(self, outcome):
        assert outcome.why is Why.DONE, outcome
        assert self.expect(outcome.value) if callable(self.expect) else outcome.value == self.expect, outcome


def recorded(agent, kind):
    return [entry.event for entry in agent.runs.events(RUN) if isinstance(entry.event, kind)]


def begun_writes(agent):
    """The calls that may change something, and whose intent is in the journal."""
    begun = {each.id for each in recorded(agent, events.Admitted) if each.effect == "write" and not each.inline}
    return list({each.id: each for each in recorded(agent, events.Proposed) if each.id in begun}.values())


def _tally(calls):
    return Counter((call.tool, dumps(call.args)) for call in calls)


class Suite:
    case: Case

    def test_it_answers_and_replays_with_no_model_and_no_tool(self):
        world, first, outcome = self.case.run()
        self.case.check(outcome)
        assert sorted(world.wrote) == sorted(self.case.writes)
        world, agent = self.case.start(journal=first.journal)
        assert agent.replay_sync(RUN) == outcome
        assert (world.asked, world.read, world.wrote) == (0, [], [])

    @pytest.mark.heavy
    def test_it_stops_at_every_smaller_budget_with_its_best_so_far(self):
        case = self.case
        needed = case.run()[2].usage.steps
        assert case.offers_after is None or case.offers_after < needed, "the case never shows a best answer so far"
        for steps in range(needed):
            world, _, outcome = case.run(budget=Budget(steps=steps))
            assert world.asked <= steps and outcome.usage.steps <= steps
            # A pattern that watches its budget may wind up in time, but then it has an answer.
            assert outcome.why is Why.BUDGET_STEPS or (outcome.why in ANSWERED and outcome.value is not None), outcome
            if case.offers_after is not None and steps >= case.offers_after:
                assert outcome.value is not None, f"nothing was offered after {steps} steps"

    @pytest.mark.heavy
    def test_a_larger_budget_carries_a_stopped_run_on(self):
        needed = self.case.run()[2].usage.steps
        for steps in {needed // 2, needed - 1}:
            world, agent, outcome = self.case.run(budget=Budget(steps=steps))
            if outcome.why is Why.BUDGET_STEPS:
                outcome = agent.resume_sync(RUN, budget=Budget(steps=500))
                assert outcome.why is Why.DONE and sorted(world.wrote) == sorted(self.case.writes), outcome
                assert agent.replay_sync(RUN) == outcome

    def test_a_preamble_and_a_fence_around_a_typed_reply_change_nothing(self):
        self._rephrase([0])

    @pytest.mark.heavy
    def test_no_other_phrasing_changes_anything(self):
        self._rephrase(range(1, len(PHRASINGS)))

    def _rephrase(self, firsts):
        for first in firsts:
            world, _, outcome = self.case.run(phrasing=first)
            self.case.check(outcome)
            assert sorted(world.wrote) == sorted(self.case.writes), PHRASINGS[first]

    def test_a_denied_tool_never_runs(self):
        world, agent, outcome = self.case.run(policy=policy(NO_TOOLS))
        assert (world.read, world.wrote) == ([], []) and outcome.why is not Why.ERROR, outcome
        assert agent.replay_sync(RUN).why is outcome.why

    @pytest.mark.heavy
    def test_a_denied_answer_is_never_given(self):
        outcome = self.case.run(policy=policy(NO_ANSWER))[2]
        assert outcome.why not in (*ANSWERED, Why.ERROR), outcome

    @pytest.mark.heavy
    def test_it_resumes_from_every_prefix_and_repeats_no_write(self):
        self._resume_from_prefixes(every=True)

    def test_it_resumes_from_half_way(self):
        self._resume_from_prefixes(every=False)

    def _resume_from_prefixes(self, every):
        whole, first, _ = self.case.run()
        rows = list(first.journal.read(RUN))
        results = {each.id: each.result.value for each in recorded(first, events.Returned)}
        heard = next(row.seq for row in rows if row.kind == "Said")
        for length in range(heard, len(rows)) if every else [(heard + len(rows)) // 2]:
            store = SqliteStore(":memory:")
            store.commit(rows[:length], [], durable=False)
            world, agent = self.case.start(journal=store)
            before, replied = begun_writes(agent), len(recorded(agent, events.Replied))
            outcome = agent.resume_sync(RUN)
            if outcome.why is Why.IN_DOUBT:
                agent.runs.decide(RUN, outcome.pending[0].id, Resolve(True, results[before[-1].id]))
                outcome = agent.resume_sync(RUN)
            where = f"after event {length}, {rows[length - 1].kind}"
            self.case.check(outcome)
            earlier = [call.args["text"] for call in before if call.tool == "record"]
            assert sorted(earlier + world.wrote) == sorted(whole.wrote), where
            assert _tally(begun_writes(agent)) == _tally(begun_writes(first)), where
            assert world.asked <= len(recorded(agent, events.Replied)) - replied, where


class ShortReplies(LocalModel):
    """The embedded model, held to a few tokens a reply."""

    def __init__(self, tokens=48):
        super().__init__()
        self.max_tokens = tokens

    async def complete(self, request):
        longest = min(request.options.max_tokens or self.max_tokens, self.max_tokens)
        return await super().complete(replace(request, options=replace(request.options, max_tokens=longest)))


def run_embedded(pattern, task, *, steps=6, tokens=48, **options):
    """Runs on the real embedded model, which may well be wrong. The run must end in order, and replay.

    `options` are `Agent`'s. Give a team's members `ShortReplies()` as their model.
    """
    agent = Agent(ShortReplies(tokens), pattern=pattern, budget=Budget(steps=steps), journal=":memory:", **options)
    outcome = agent.run_sync(task, run_id=RUN)
    assert outcome.why not in (Why.ERROR, Why.MODEL_ERROR, Why.CONTEXT_TOO_LONG, Why.INTERRUPTED), outcome
    assert 0 < outcome.usage.steps <= steps and outcome.usage.output_tokens > 0
    assert agent.replay_sync(RUN) == outcome
    return outcome
