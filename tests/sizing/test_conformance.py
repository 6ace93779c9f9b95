"""What a class promises about the model's memory, checked on every prompt that the model is really sent."""

import random

import pytest

from endstop import Agent, Budget, tool
from endstop.core.errors import UsageError
from endstop.core.model import Model
from endstop.guards import NoProgress
from endstop.sizing import classify
from endstop.testing import FunctionModel, call
from tests.support import policy

OPTIONS = {"journal": ":memory:", "guards": [NoProgress(None)]}


class Spy(Model):
    """Replies by `choose(request)`, and keeps all that it is shown: messages and tools."""

    name, guided = "spy", True

    def __init__(self, choose):
        self.choose, self.shown = choose, []

    async def complete(self, request):
        self.shown.append(repr((list(request.messages), request.tools)))
        return await FunctionModel(lambda _: self.choose(request)).complete(request)


def reader(secret):
    @tool(effect="read")
    async def read(page: int) -> str:
        return secret if page == 0 else f"page {page}"

    return read


@pytest.mark.parametrize("history", [1, 2, 5])
def test_a_regular_agent_cannot_carry_anything_past_its_window(history):
    def prompts(secret):
        pages = iter(range(9))
        spy = Spy(lambda _: "done" if (page := next(pages, None)) is None else call("read", page=page))
        agent = Agent(spy, tools=[reader(secret)], history=history, **OPTIONS)
        assert classify(agent).kind == "regular"
        agent.run_sync("go", run_id=secret)
        agent.send_sync(secret, "and now?")
        return spy.shown

    differs = [a != b for a, b in zip(prompts("one"), prompts("two"), strict=True)]
    assert differs == [1 <= at <= history for at in range(11)]


def test_a_model_that_copies_everything_forward_is_stopped_at_the_limit():
    @tool(effect="read")
    async def note(text: str) -> str:
        return "ok"

    def hoard(messages):
        sizes.append(messages.tokens)
        kept = next((each.calls[0].args["text"] for each in reversed(messages) if each.calls), "")
        return call("note", text=kept + "x" * 300)

    sizes = []
    assert (
        Agent(FunctionModel(hoard), tools=[note], history=1, window=1000, **OPTIONS).run_sync("go").why
        == "context_too_long"
    )
    assert 900 < max(sizes) <= 1000
    sizes = []
    loose = Agent(FunctionModel(hoard), tools=[note], window=1000, budget=Budget(steps=30), **OPTIONS)
    assert loose.run_sync("go").why == "budget_steps" and max(sizes) > 2000
    assert classify(loose).kind == "turing-complete"


def test_the_window_holds_after_a_resume_and_shows_earlier_turns_whole():
    seen = []
    agent = Agent(
        FunctionModel(lambda messages: seen.append([it.text for it in messages]) or "ok"), history=2, **OPTIONS
    )
    agent.run_sync("a", run_id="r")
    for text in "bcd":
        agent.send_sync("r", text)
    assert seen[-1] == ["b", "ok", "c", "ok", "d"] and agent.replay_sync("r").why == "done"


@pytest.mark.parametrize("history", [0, -1, 1.5, True, "3"])
def test_history_is_a_number_of_replies(history):
    with pytest.raises(UsageError, match="from 1 up"):
        Agent(FunctionModel(str), history=history, **OPTIONS)


NESTED = """
    tools:
      keep: {effect: read, args: {text: str}, after: mine = args.text}
      use: {effect: read, args: {text: str}, require: {kept: args.text == mine}}
    frames:
      main: {state: {mine: str | None = None}, tools: [keep, use, sub]}
      sub:
        state: {mine: str | None = None}
        tools: [keep, use, sub]
        enter: {args: {name: str}}
"""


@pytest.mark.parametrize("seed", range(2))
def test_a_frame_cannot_read_its_callers_nor_they_its(seed):
    """Each frame keeps a secret, and tries to smuggle it across every boundary. No other frame is ever shown it."""
    rng, owners = random.Random(seed), []

    @tool(effect="read")
    async def keep(text: str) -> str:
        return text

    @tool(effect="read")
    async def use(text: str) -> str:
        return text

    def choose(request):
        task = next(each.text for each in request.messages if each.role == "user")
        owners.append(name := task.split('"')[3] if '"' in task else "main")
        secret, inner = f"secret-of-{name}-", f"f{len(owners)}"
        moves = [call("keep", text=secret), call("use", text=secret), call("sub", name=inner), call("leave_sub")]
        moves += [call("sub", name=inner, more=secret), call("leave_sub", more=secret)]
        return [secret, *rng.sample(moves, rng.choice([1, 1, 2]))]

    spy = Spy(choose)
    agent = Agent(spy, tools=[keep, use], policy=policy(NESTED), history=50, budget=Budget(steps=40), **OPTIONS)
    assert classify(agent).kind == "context-free"
    agent.run_sync("go")
    assert len(set(owners)) > 3
    for owner, shown in zip(owners, spy.shown, strict=True):
        assert [other for other in set(owners) if f"secret-of-{other}-" in shown] in ([], [owner])
