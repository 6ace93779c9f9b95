"""No provider's strict fake refuses a request, whatever the pattern, the history settings or the schemas."""

import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model

from endstop import Agent, Budget, ModelError, Options, Why, tool
from endstop.core.messages import Call, Image, Message, Reasoning, Text, assistant, system, user
from endstop.patterns import working_memory
from endstop.testing import FunctionModel, call
from tests.models.fake_server import PIXEL, ask
from tests.models.strict_providers import PROVIDERS, strictly
from tests.patterns.suite import Suite, World

TESTS = Path(__file__).parents[1]
BRIDGED = ("gemini", "bedrock")
each_provider = pytest.mark.parametrize(
    "provider", [pytest.param(name, marks=[pytest.mark.heavy] * (name in BRIDGED)) for name in PROVIDERS]
)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@dataclass
class Total:
    pages: int


@tool(effect="read")
def page(number: int) -> str:
    """Read a page."""
    return f"page {number} " + "lorem ipsum dolor " * 120


def reader(messages):
    """Reads two pages at a time up to the sixth, answers in prose, and then as it is told."""
    if messages[-1].role == "user" and not messages[-1].text.startswith("Read"):
        return '{"pages": 6}'
    last = int(messages[-1].text.split()[1]) if messages[-1].role == "tool" else 0
    return [call("page", number=last + 1), call("page", number=last + 2)] if last < 6 else "Six pages."


SETTINGS = {
    "output type": {"output": Total},
    "window": {"window": 2000},
    "history": {"history": 1},
    "budget": {"budget": Budget(tokens=10**6)},
    "summary": {"pattern": working_memory(tokens=3000)},
    "sliding memory": {"pattern": working_memory(keep="window", tokens=3000)},
}


@each_provider
@pytest.mark.heavy
def test_history_settings_over_two_turns(provider):
    with strictly(provider) as fake:
        for name, settings in SETTINGS.items():
            agent = Agent(fake.model(reader), tools=[page], instructions="Be brief.", journal=":memory:", **settings)
            outcome = agent.run_sync("Read.")
            assert outcome.why is agent.send_sync(outcome.run_id, "Again.").why is Why.DONE, name


@each_provider
def test_as_a_fallback_after_another_models_calls(provider):
    def first(messages):
        if messages[-1].role == "tool":
            raise ModelError("Down.")
        return Call("page", {"number": 4}, "functions.page:0")

    with strictly(provider) as fake:
        assert Agent(FunctionModel(first), fallback=fake.model(reader), tools=[page]).run_sync("Read.").why is Why.DONE


@each_provider
def test_a_history_from_elsewhere(provider):
    foreign = Reasoning("Hm.", source="elsewhere", data={"signature": "x"})
    asked = Message("assistant", (foreign, Text(" "), Call("a.b", {}, "x" * 80), Call("ping", {}, "2")))
    results = [
        Message("tool", (Text(""), Image(PIXEL)), call_id="x" * 80),
        Message("tool", (), call_id="2", error=True),
    ]
    history = (
        system("A."),
        system("B."),
        assistant("Hello."),
        user("Hi."),
        asked,
        *results,
        system("C."),
        assistant("So"),
    )
    with strictly(provider) as fake:
        model = fake.model(lambda _: "Fine.\nMore")
        assert ask(model, *history, temperature=1.5, seed=1, stop=("\n", *"wxyz"), logprobs=True).text == "Fine."
        assert ask(model, *history, tools=()).text == "Fine.\nMore"


class Outline(BaseModel):
    children: list["Outline"] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    code: Annotated[str, Field(pattern=re.compile(r"^(?!0)\w+$"))]
    lives: int = Field(9, ge=1)


class Dog(BaseModel):
    kind: Literal["dog"]


class Home(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind", description="The pet.")
    best: Cat = Field(description="The best.")


@each_provider
def test_awkward_schemas(provider):
    def move(to: tuple[float, float], outline: Outline, anything: list, table: dict) -> None: ...

    either = {"properties": {"a": {"type": "array"}}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
    tools = [move, *(tool(lambda **_: "", name=f"s.{at}", schema=each) for at, each in enumerate([either, {}]))]
    form = create_model("Form", **{f"field{n}": (str | None, None) for n in range(17)})

    async def asking(run, task):
        await run.ask(task, tools=None)
        for kind in (Outline, Home, form):
            await run.ask(task, options=Options(schema=kind.model_json_schema()))
        await run.ask(task, options=Options(schema={"type": "array", "items": {"type": "integer"}}))

    with strictly(provider) as fake:
        assert Agent(fake.model(lambda _: "{}"), tools=tools, pattern=asking).run_sync("Go.").why is Why.DONE


def test_claude_keeps_the_thinking_that_is_still_valid_across_a_restart():
    with strictly("anthropic") as fake:
        for method, *args in (("run_sync", "Read."), ("send_sync", "r", "Again.")):
            agent = Agent(fake.model(reader), tools=[page])
            getattr(agent, method)(*args, **({"run_id": "r"} if method == "run_sync" else {}))
    replies = [turn["content"][0]["type"] for turn in fake.requests[-1]["messages"] if turn["role"] == "assistant"]
    assert replies == ["thinking"] * 4


def scripted_cases():
    """The case of every pattern and team that has the shared suite."""
    for path in sorted(TESTS.rglob("test_*.py")):
        if path != Path(__file__) and "(Suite)" in path.read_text():
            try:
                module = import_module(".".join(path.relative_to(TESTS.parent).with_suffix("").parts))
            except pytest.skip.Exception:
                continue
            suites = [each for each in vars(module).values() if isinstance(each, type) and issubclass(each, Suite)]
            yield from (suite for suite in suites if hasattr(suite, "case"))


@pytest.mark.heavy
@pytest.mark.parametrize("provider", PROVIDERS)
def test_every_pattern(provider, monkeypatch):
    suites = list(scripted_cases())
    with strictly(provider) as fake:
        monkeypatch.setattr(World, "model", lambda world, reply, **_: fake.model(reply))
        for suite in suites:
            suite.case.run()
            assert not fake.refused, suite
    assert len(suites) > 20 and len(fake.requests) > 3 * len(suites)
