import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from endstop import Agent
from endstop.core.errors import EndstopError, UsageError
from endstop.journal import SqliteStore
from endstop.sandbox import Skill, SkillLibrary
from endstop.testing import ScriptedModel
from endstop.worlds.crafting import RECIPES, CraftingWorld, Recipe
from tests.memory.support import hashed


def skill(name, body, description="", **fields):
    return Skill(name, description, f"def {name}():\n    {body}", **fields)


def names(skills):
    return [each.name for each in skills]


def test_search_matches_names_and_stemmed_words_and_takes_any_text():
    library = SkillLibrary()
    library.add(skill("mine_stone", "pass", "Digs with a pickaxe."))
    library.add(skill("chop", "pass", "Gathers logs. \ud800"))
    assert names(library.search("Gather a log"))[0] == "chop" and names(library.search("mining")) == ["mine_stone"]
    assert library.search('" OR * NEAR(') == library.search("") == []


def test_search_by_meaning_follows_what_others_do_to_the_file():
    reader, writer = SkillLibrary("a/skills.db", embedder=hashed), SkillLibrary("a/skills.db")
    assert reader.search("axe") == []
    writer.add(skill("dig", "pass", "Pickaxe."))
    assert writer.search("pickax3") == [] and names(reader.search("pickax3")) == ["dig"]
    writer.retire("dig", "")
    assert reader.search("pickaxe") == []


def test_a_run_has_the_shared_skills_and_its_users_and_changes_only_its_users():
    library = SkillLibrary("skills.db")
    library.add(skill("greet", "return 0"))

    async def learn(run, task):
        known = names(await library.read(run, library.search, "greet pay"))
        await library.change(run, library.add, skill(task, "return greet()"))
        await library.change(run, library.retire, "greet", "Mine now.")
        return sorted(known)

    agent = Agent(ScriptedModel(), pattern=learn, journal=":memory:")
    assert agent.run_sync("pay_ann", context={"user": "ann"}).value == ["greet"]
    assert agent.run_sync("pay_bob", context={"customer": "bob"}).value == ["greet"]
    assert agent.run_sync("pay_more", context={"user": "ann", "day": 2}).value == ["greet", "pay_ann"]
    assert names(library.skills()) == ["greet"] and library.needed(["pay_ann"]) == []
    assert names(library.for_context({"user": "ann"}).needed(["pay_ann", "pay_bob"])) == ["greet", "pay_ann"]
    with pytest.raises(UsageError, match="'team'"):
        SkillLibrary("skills.db", user_key="team").for_context({"user": "ann"})


def test_versions_are_kept_and_an_old_one_can_come_back():
    library = SkillLibrary("skills.db")
    first = library.add(skill("chop", "return 1"))
    library.add(skill("chop", "return 2"))
    library.add(first)
    reopened = SkillLibrary("skills.db")
    assert [(each.version, bool(each.retired)) for each in reopened.versions("chop")] == [(1, 1), (2, 1), (3, 0)]
    assert reopened.skills()[0].code == first.code


def test_duplicates_and_idle_skills_are_retired_unless_they_are_called():
    library = SkillLibrary()
    library.add(skill("chop", "gather('log')", post="after > before"))
    library.add(skill("fell", '"""Fells."""\n    gather( "log" )  # the same'))
    library.add(skill("hew", "gather('log', 1)", post="after>before"))
    library.add(skill("build", "chop()"))
    assert library.prune() == {"fell": "it duplicates chop", "hew": "it duplicates chop"}
    assert library.prune(idle_days=1) == {} and list(library.prune(idle_days=0)) == ["build"]


def test_a_failing_test_retires_a_skill_and_its_callers():
    library = SkillLibrary()
    library.add(skill("planks", "gather('log'); craft('plank')", tests=({"inventory": {}},)))
    library.add(skill("table", "planks(); craft('table')"))
    library.add(skill("chop", "gather('log')", tests=({"inventory": {}},)))
    assert names(library.needed(["table", "print"])) == ["planks", "table"]
    assert library.retest(lambda state: CraftingWorld(state).tools) == {}
    dearer = RECIPES | {"plank": Recipe({"log": 2})}
    retired = library.retest(lambda state: CraftingWorld(state, recipes=dearer).tools)
    assert "1 more log" in retired["planks"] and "calls planks" in retired["table"] and len(retired) == 2


def test_a_change_that_a_crash_repeats_is_made_once():
    library = SkillLibrary()

    async def pattern(run, task):
        return (await library.change(run, library.add, skill("chop", "pass")))["version"]

    first = Agent(ScriptedModel(), pattern=pattern, journal=":memory:")
    first.run_sync("Go", run_id="r")
    rows = list(first.journal.read("r"))
    store = SqliteStore(":memory:")
    store.commit(rows[: next(row.seq for row in rows if row.kind == "Requested")], [], durable=False)
    assert Agent(ScriptedModel(), pattern=pattern, journal=store).resume_sync("r").value == 1
    assert len(library.versions("chop")) == 1


@pytest.mark.parametrize(
    "bad",
    [
        Skill("a", "", "def b(): pass"),
        Skill("a", "", "def a(x): pass"),
        Skill("a", "", "def a(:"),
        Skill("a", "", "from math import *\ndef a(): pass"),
        Skill("print", "", "def print(): pass"),
        skill("a", "pass", post="True\nimport os"),
    ],
)
def test_what_is_no_skill_is_refused(bad):
    with pytest.raises(UsageError, match="cannot be a skill"):
        SkillLibrary().add(bad)


def test_another_file_is_refused_and_left_as_it_was():
    Path("notes.txt").write_text("Some words. " * 50)
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE t (a)")
    SkillLibrary("newer.db").skills()
    with closing(sqlite3.connect("newer.db")) as newer:
        newer.execute("PRAGMA user_version = 3")
    for path in map(Path, ("notes.txt", "other.db", "newer.db")):
        before = path.read_bytes()
        with pytest.raises(EndstopError, match="skill library"):
            SkillLibrary(path).skills()
        assert path.read_bytes() == before


def test_a_skill_that_exits_does_not_pass_its_tests(sandbox):
    def look():
        return {}

    library = SkillLibrary()
    library.add(Skill("leave", "Leaves.", "def leave():\n    raise SystemExit", post="False", tests=({},)))
    assert "The skill leave failed" in library.retest(lambda state: [look], sandbox=sandbox())["leave"]
