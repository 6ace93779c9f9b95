"""Working memory, paging, and long-term memory around a pattern."""

import re
from functools import partial
from itertools import pairwise

import pytest

from endstop import Agent, Budget, Reply, UsageError, events, tool
from endstop.core.messages import Message, Text, assistant, user
from endstop.core.note_graphs import graphs, notes
from endstop.core.transcript import Transcript
from endstop.memory import Memory
from endstop.patterns import react
from endstop.patterns.methods.consistency import self_consistency
from endstop.patterns.methods.long_term_memory import with_memory
from endstop.patterns.methods.paging import paging
from endstop.patterns.methods.working_memory import working_memory
from endstop.testing import FunctionModel, ScriptedModel, call
from tests.patterns.helpers import listening
from tests.patterns.suite import RUN, Case, Suite, World, run_embedded

PADDING = " and so on" * 25


def is_summarising(messages):
    return messages[-1].text.startswith("Summary so far")


def reply(messages):
    """Two long lookups and a write. It goes by its latest call, since the earlier ones leave its context."""
    if is_summarising(messages):
        return "Things were looked up."
    latest = next((message.calls[0] for message in reversed(messages) if message.calls), None)
    if latest and latest.tool == "record":
        return "42"
    step = int(latest.args["query"][0]) + 1 if latest else 0
    return call("lookup", query=f"{step}{PADDING}") if step < 2 else call("record", text="a")


def knowing(text="Six times seven is 42.", **details):
    memory = Memory(":memory:", embedder=None)
    memory.add(text, **details)
    return memory


@pytest.mark.heavy
class TestWindow(Suite):
    case = Case(working_memory(keep="window", tokens=400), reply, "42", writes=("a",))


@pytest.mark.heavy
class TestSummary(Suite):
    case = Case(working_memory(tokens=400), reply, "42", writes=("a",))

    def test_the_case_fills_the_context(self):
        assert self.case.run()[2].usage.steps > 4

    @pytest.mark.slow
    def test_on_the_embedded_model(self):
        run_embedded(working_memory(chatter, tokens=200), "Name a colour.", tokens=24)


@pytest.mark.heavy
class TestPaging(Suite):
    case = Case(None, reply, "42", writes=("a",), build=lambda world: {"pattern": paging(knowing(), tokens=450)})

    def test_the_case_fills_the_context(self):
        assert self.case.run()[2].usage.steps > 4

    @pytest.mark.slow
    def test_on_the_embedded_model(self):
        run_embedded(paging(Memory(":memory:"), chatter, tokens=200), "Name a colour.", tokens=24)


class TestWithMemory(Suite):
    case = Case(
        None, reply, "42", writes=("a",), build=lambda world: {"pattern": with_memory(knowing(), episodes=True)}
    )

    @pytest.mark.heavy
    @pytest.mark.slow
    def test_on_the_embedded_model(self):
        run_embedded(with_memory(knowing("The shop's cat is called Pixel.")), "What is the shop's cat called?")


async def chatter(run, task):
    earlier = [
        user(f"My cat is Pixel{PADDING}"),
        assistant(f"Noted{PADDING}"),
        user(f"Hello{PADDING}"),
        assistant("Hi"),
    ]
    return (await run.ask([*earlier, user(task)])).text


class Talk:
    """A conversation of many turns, whose model says back the code word if it can see it."""

    def __init__(self, pattern, summary="They chatted."):
        self.prompts, self.summaries, self.summary = [], [], summary
        self.agent = Agent(FunctionModel(self.reply), pattern=pattern, instructions="Be brief.", journal=":memory:")
        self.agent.run_sync("The locker code is zebra.", run_id=RUN)
        for turn in range(8):
            self.agent.send_sync(RUN, f"Turn{turn}{PADDING}")
        self.outcome = self.agent.send_sync(RUN, "What was the locker code?")
        assert self.agent.replay_sync(RUN) == self.outcome

    def reply(self, messages):
        (self.summaries if is_summarising(messages) else self.prompts).append(Transcript(messages))
        if is_summarising(messages):
            return self.summary
        return "zebra" if "code?" in messages[-1].text and "zebra" in self.seen else "Fine."

    @property
    def seen(self):
        return "\n".join(message.text for message in self.prompts[-1])

    def check(self, tokens):
        for prompt in self.prompts:
            roles = [message.role for message in prompt]
            assert prompt.tokens <= tokens and roles[:2] == ["system", "user"]
            assert all(first != second for first, second in pairwise(roles))


def test_a_buffer_shows_everything_and_a_window_the_newest():
    assert Talk(working_memory(keep="buffer", tokens=500)).outcome.value == "zebra"
    (talk := Talk(working_memory(keep="window", tokens=500))).check(500)
    assert talk.outcome.value == "Fine." and "Turn7" in talk.seen and not talk.summaries


def test_a_summary_lasts_across_turns_and_reads_each_message_once():
    (talk := Talk(working_memory(tokens=500), "The code is zebra. They owe 9500 euros.")).check(500)
    assert talk.outcome.value == "zebra" and "9500" not in talk.seen
    read = re.findall(r"Turn\d+", " ".join(prompt[-1].text for prompt in talk.summaries))
    assert len(read) == len(set(read)) > 3 and "The code is zebra." in talk.summaries[-1][-1].text


def test_paging_warns_flushes_and_brings_a_page_back():
    memory = Memory(":memory:", embedder=None)
    (talk := Talk(paging(memory, tokens=600))).check(600)
    assert talk.outcome.value == "zebra" and "Paged back in" in talk.seen
    warned, flushed = (
        next(at for at, prompt in enumerate(talk.prompts) if any(sign in message.text for message in prompt))
        for sign in ("Memory pressure", "They chatted.")
    )
    assert warned < flushed and notes(talk.agent.runs.events(RUN), "working-memory")[0]["pressure"] >= 70
    assert memory.items() == [] and memory.search("locker code", kind="working") == []
    assert Talk(paging(Memory(":memory:", embedder=None), tokens=600, prefetch=0)).outcome.value == "Fine."


@pytest.mark.parametrize("window", [None, 3000])
def test_a_write_with_a_large_result_is_never_forgotten(window):
    made = []

    def export() -> str:
        made.append(1)
        return "a row\n" * 3000

    def model(messages):
        if is_summarising(messages):
            return "Some rows were seen."
        calls = [call.tool for message in messages for call in message.calls]
        if "export" in calls:
            return call("lookup", query="more")
        return "Done." if calls and "export({})" in messages[0].text else call("export")

    pattern, tools = paging(Memory(":memory:", embedder=None), tokens=2000), [export, World().lookup]
    outcome = Agent(FunctionModel(model), tools=tools, window=window, pattern=pattern, journal=":memory:").run_sync(
        "Go"
    )
    assert (outcome.value, made) == ("Done.", [1])


def test_a_matching_page_comes_back_however_full_the_context_is():
    def model(messages):
        return "They chatted." if is_summarising(messages) else f"{'7731' in str(messages)}{PADDING}"

    pattern = paging(Memory(":memory:", embedder=None), tokens=700)
    for turns in range(6, 10):
        agent = Agent(FunctionModel(model), pattern=pattern, budget=Budget(steps=None), journal=":memory:")
        run_id = agent.run_sync("My locker code is 7731.").run_id
        for turn in range(turns):
            agent.send_sync(run_id, f"Topic{turn}?")
        assert agent.send_sync(run_id, "And my locker code?").value.startswith("True"), turns


def test_nothing_is_dropped_for_a_summary_that_was_not_written():
    asked = []

    class Thinker(FunctionModel):
        async def complete(self, request):
            asked.append(request)
            return Reply(Message("assistant", ()), problem="It was cut.")

    outcome = Agent(Thinker(str), pattern=working_memory(chatter, tokens=200), journal=":memory:").run_sync("Hi")
    assert outcome.why == "no_answer" and "could not be summarised" in outcome.detail
    assert all("Pixel" in each.messages[0].text and each.options.max_tokens is None for each in asked)


@pytest.mark.parametrize(("role", "most"), [("tool", 3), ("assistant", 17)])
def test_a_huge_message_is_summarised_from_its_ends_in_few_calls(role, most):
    async def pattern(run, task):
        huge = Message(role, (Text(f"First{PADDING * 400} last."),))
        return (await run.ask([user("Read it."), huge, user(task)])).text

    script, prompts = listening(lambda _: "Fine.")
    outcome = Agent(FunctionModel(script), pattern=working_memory(pattern, tokens=400), journal=":memory:").run_sync(
        "So?"
    )
    assert outcome.why == "done" and outcome.usage.steps <= most
    assert "First" in prompts[0][-1].text and "last." in prompts[-2][-1].text


def test_a_summary_is_not_streamed():
    seen = []
    model = FunctionModel(lambda messages: "A cat." if is_summarising(messages) else "Hello.")
    agent = Agent(model, pattern=working_memory(chatter, tokens=200), journal=":memory:")
    assert agent.run_sync("Hi", on_event=seen.append).usage.steps > 1
    assert [each.text for each in seen if isinstance(each, events.TextDelta)] == ["Hello."]


def test_the_model_can_search_what_was_paged_out():
    memory, seen = Memory(":memory:", embedder=None), []

    @tool(effect="read")
    def read(page: int) -> str:
        return ("The locker code is zebra." if page == 0 else "Nothing.") + PADDING

    script = iter([*(call("read", page=page) for page in range(8)), call("recall", query="locker"), "Done."])

    def model(messages):
        seen.append(messages)
        return "Pages were read." if is_summarising(messages) else next(script)

    pattern = paging(memory, tokens=600, prefetch=0)
    assert (
        Agent(FunctionModel(model), tools=[read, *memory.tools()], pattern=pattern, journal=":memory:")
        .run_sync("Read")
        .why
        == "done"
    )
    (found,) = (message for message in seen[-1] if "zebra" in message.text)
    assert found.role == "tool" and found.text.startswith("<memory")


@pytest.mark.parametrize(
    ("eviction", "stays"),
    [
        ("fifo", "damson"),
        ("lru", "banana"),
        ("lfu", "apple"),
        ("task", "cherry"),
        (lambda page: -page.created, "apple"),
    ],
)
def test_eviction_policies(eviction, stays):
    async def pattern(run, task):
        fruits = [
            each
            for name in ("apple", "banana", "cherry", "damson")
            for each in (user(name + "." * 600), assistant("."))
        ]
        await run.ask([*fruits, user("apple" + "." * 600), assistant("apple"), user(task)])
        return "done"

    seen = []
    model = FunctionModel(lambda messages: seen.append(messages) or "Fruit.")
    wrapped = paging(Memory(":memory:", embedder=None), pattern, tokens=1000, eviction=eviction, prefetch=0)
    Agent(model, pattern=wrapped, journal=":memory:").run_sync(
        "cherry" if eviction == "task" else "banana" * (eviction == "lru") + "?"
    )
    left = {name for message in seen[-1][:-1] for name in re.findall(r"(\w+)\.{600}", message.text)}
    assert stays in left and len(left) <= 2


def test_memories_reach_every_prompt_of_a_nested_pattern_and_citations_are_recorded():
    memory = knowing()
    (item,) = memory.items()

    def model(messages):
        return f"42 [{re.search('id=.(m[0-9a-f]+)', messages[-1].text)[1]}]"

    pattern = with_memory(memory, partial(self_consistency, pattern=react, samples=2))
    agent = Agent(FunctionModel(model), pattern=pattern, journal=":memory:")
    assert agent.run_sync("Six times seven?", run_id=RUN).value == f"42 [{item.id}]"
    nodes = graphs(agent.runs.events(RUN))["memory"]
    assert (
        nodes[item.id].data["hash"] == item.hash and [node.parents for node in nodes.values()][1:] == [(item.id,)] * 2
    )


def test_citations_can_be_required_below_gold():
    def run(memory, *replies):
        agent = Agent(ScriptedModel(*replies), pattern=with_memory(memory, must_cite=True), journal=":memory:")
        return agent.run_sync("Six times seven?")

    assert run(knowing(trust="gold"), "42").value == "42"
    id = (memory := knowing()).items()[0].id
    assert run(memory, "42", "42 [m000000000000]", f"42 [{id}]").value == f"42 [{id}]"
    outcome = run(memory, "42", "42", "42", "42")
    assert (outcome.why, outcome.value) == ("no_answer", None)


def test_an_episode_is_kept_and_goes_with_what_it_drew_on():
    memory = knowing(source="tables")
    Agent(ScriptedModel("42"), pattern=with_memory(memory, episodes=True), journal=":memory:").run_sync(
        "Six times seven?"
    )
    assert memory.search("seven", kind="episodic")[0].text == "Task: Six times seven?\nActions: none\nOutcome: 42"
    assert len(memory.erase(source="tables").items) == 2


def test_bad_settings():
    for make in (
        partial(working_memory, keep="all"),
        partial(working_memory, tokens=5),
        partial(paging, knowing(), eviction="x"),
    ):
        with pytest.raises(UsageError):
            make()
