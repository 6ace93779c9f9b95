import json
from dataclasses import replace
from functools import partial

import pytest

from endstop import Agent, Budget, Run, Why
from endstop.core.errors import UsageError
from endstop.core.note_graphs import graphs
from endstop.patterns.methods.voyager import voyager
from endstop.sandbox import Skill, SkillLibrary
from endstop.testing import FunctionModel
from endstop.worlds.crafting import RECIPES, CraftingWorld, Recipe
from tests.patterns.suite import RUN, Case, Suite, run_embedded

FINISHED = json.dumps({"goal": "", "post": "", "finished": True})


def more(item):
    return f"after['inventory']['{item}'] > before['inventory']['{item}']"


async def look(run: Run):
    return sum(call.tool == "record" and call.result.ok for call in run.calls)


def writing(messages):
    text = messages[-1].text
    if text.startswith("You choose"):
        return FINISHED if "State: 2" in text else json.dumps({"goal": "Write a line", "post": "after > before"})
    if text.startswith("Goal:"):
        return json.dumps({"success": True})
    return "def write_b():\n    record('b')" if "State: 1" in text else "def write_a():\n    record('a')"


@pytest.mark.heavy  # each run starts several interpreters
class TestVoyager(Suite):
    case = Case(
        None,
        writing,
        lambda value: value["learnt"] == ["write_a", "write_b"],
        build=lambda world: {
            "pattern": partial(voyager, library=SkillLibrary(), goals=2, attempts=2),
            "tools": [*world.tools, look],
        },
        writes=("a", "b"),
        offers_after=3,
    )

    @pytest.mark.slow
    def test_on_the_embedded_model(self):
        pattern = partial(voyager, library=SkillLibrary(), goals=1, attempts=1)
        run_embedded(pattern, "Gather a log.", steps=3, tokens=64, tools=CraftingWorld().tools)


def voyage(world, library, items, programs, *, reviews=(), mode="enforce", **options):
    """The model sets each of `items` as a goal, and writes `programs` in order. Gives its prompts too."""
    items, programs, reviews, prompts = iter(items), iter(programs), iter(reviews), []

    def reply(messages):
        prompts.append(text := messages[-1].text)
        if text.startswith("You choose"):
            item = next(items, None)
            return json.dumps({"goal": f"Get a {item}", "post": more(item)}) if item else FINISHED
        return json.dumps(next(reviews, {"success": True})) if text.startswith("Goal:") else next(programs)

    pattern = partial(voyager, library=library, **options)
    settings = {"journal": ":memory:", "budget": Budget(steps=60), "mode": mode}
    agent = Agent(FunctionModel(reply), tools=world.tools, pattern=pattern, **settings)
    return agent, agent.run_sync("Make a pickaxe.", run_id=RUN), prompts


PLANKS = "def get_planks():\n    gather('log')\n    craft('plank')"
PICKAXE = "def make_pickaxe():\n    make_table()\n    get_planks()\n    get_planks()\n    craft('stick')\n    craft('wooden_pickaxe')"  # noqa: E501


def test_skills_are_mended_composed_and_reused_in_a_new_world():
    world = CraftingWorld()
    programs = ["def get_planks():\n    craft('plank')", f"```python\n{PLANKS}\nget_planks()\n```"]
    programs += ["def make_table():\n    get_planks()\n    craft('table')", PICKAXE]
    agent, outcome, prompts = voyage(world, SkillLibrary("skills.db"), ["plank", "table", "wooden_pickaxe"], programs)
    assert outcome.value["learnt"] == ["get_planks", "make_table", "make_pickaxe"]
    assert world.inventory["wooden_pickaxe"] == 1 and world.inventory["plank"] == 7
    assert "For plank you need 1 more log." in prompts[2]
    nodes = graphs(agent.runs.events(RUN))["voyager"].values()
    assert [node.status for node in nodes][:3] == ["learnt", "failed", "passed"]
    assert agent.replay_sync(RUN) == outcome

    library, fresh = SkillLibrary("skills.db"), CraftingWorld()
    _, outcome, prompts = voyage(fresh, library, ["stone"], ["def mine():\n    make_pickaxe()\n    gather('stone')"])
    assert outcome.value["state"]["inventory"]["stone"] == 1 and "def make_pickaxe" in prompts[1]
    assert {skill.name: skill.successes for skill in library.skills()}["get_planks"] == 3


def test_neither_the_critic_nor_the_postcondition_decides_alone():
    library, reviews = SkillLibrary(), [{"success": False, "critique": "Too wasteful."}]
    programs = ["def idle():\n    pass", PLANKS, "No code."]
    _, outcome, prompts = voyage(CraftingWorld(), library, ["plank"], programs, reviews=reviews, attempts=3)
    assert outcome.value["failed"] == ["Get a plank"] and not library.skills()
    assert "this is not true" in prompts[2] and "Too wasteful." in prompts[4] and "Get a plank" in prompts[-1]


def test_a_skill_that_the_world_has_outdated_is_blamed_and_retired():
    library = SkillLibrary()
    library.add(Skill("get_planks", "Gets planks.", PLANKS, post=more("plank")))
    world = CraftingWorld(recipes=RECIPES | {"plank": Recipe({"log": 9}, 4)})
    voyage(world, library, ["table"], ["def make_table():\n    get_planks()\n    craft('table')"] * 3, attempts=3)
    assert library.versions("get_planks")[0].retired == "it failed 3 times in a row"


def test_a_precondition_stops_a_skill_before_it_acts_and_is_no_failure():
    library, world = SkillLibrary(), CraftingWorld()
    library.add(Skill("get_planks", "Gets planks.", PLANKS, pre="before['inventory']['table'] > 0"))
    prompts = voyage(world, library, ["plank"], ["def go():\n    get_planks()"] * 2, attempts=2)[2]
    assert "get_planks cannot start" in prompts[2] and not any(world.inventory.values())
    assert library.skills()[0].failures == 0


def test_a_new_version_must_pass_the_old_ones_tests():
    library = SkillLibrary()
    old = library.add(Skill("get_planks", "Gets planks.", PLANKS, post=more("plank"), tests=({"inventory": {}},)))
    programs = ["def get_planks():\n    craft('plank')", PLANKS.replace("'log'", "'log', 2")]
    world = CraftingWorld({"inventory": {"log": 1}})
    prompts = voyage(world, library, ["plank"], programs, simulate=lambda state: CraftingWorld(state).tools)[2]
    first, second = library.versions("get_planks")
    assert "fails a test" in prompts[3] and first == replace(old, retired="replaced by version 2")
    assert "'log', 2" in second.code and len(second.tests) == 2


def test_a_world_that_cannot_be_observed_is_refused():
    with pytest.raises(UsageError, match="Did you mean 'look'"):
        voyage(CraftingWorld(), SkillLibrary(), [], [], observe="looks")


def test_a_dry_run_leaves_the_library_alone():
    library, world = SkillLibrary(), CraftingWorld()
    library.add(Skill("get_planks", "Gets planks.", PLANKS, post=more("plank")))
    before = library.skills()
    outcome = voyage(world, library, ["plank"], ["def go():\n    get_planks()"], mode="dry_run", attempts=1)[1]
    assert outcome.why is Why.DONE and library.skills() == before and not any(world.inventory.values())
