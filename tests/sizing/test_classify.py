import json
from dataclasses import replace

import pytest

from endstop import Agent, Budget, Run, parse_policy, tool
from endstop.core.errors import UsageError
from endstop.memory import Memory
from endstop.patterns import atomic, react
from endstop.proof import check
from endstop.sizing import classify, recommend
from endstop.teams import END, USER, Edge, Oversight, Role, Team
from endstop.testing import ScriptedModel
from endstop.tools.human_input import ask_user
from endstop.tools.ready import file_tools
from tests.support import endstop, policy

REGULAR, FREE, TURING = "regular", "context-free", "turing-complete"
UP_DOWN = "up: {after: n += 1}, down: {require: {r: n > 0}, after: n -= 1}"
# No rule reads these counters, but a call fails when one is 0.
UNREAD = "state: {a: int = 0, b: int = 0, x: int = 0}"
ZERO_TESTS = ", ".join(
    f"up_{n}: {{after: {n} += 1}}, down_{n}: {{after: {n} -= 1}}, "
    f"test_{n}: {{args: {{some: 'list[int]'}}, after: 'if {n} == 0: x = args.some[0]'}}"
    for n in "ab"
)
NESTED = "state: {d: 'dict[str, dict[str, bool]] = {}'}"
RECURSIVE = "frames: {main: {tools: [f]}, f: {tools: [f, %s]}}"


@pytest.mark.parametrize(
    ("text", "kind", "deciding"),
    [
        ("tools: {t: {require: {r: count(t) < 3 and not called(t)}}}", REGULAR, None),
        ('state: {s: "set[bool] = set()"}\ntools: {t: {require: {r: len(s) < 2}, after: s.add(True)}}', REGULAR, None),
        (
            "state: {s: str = ''}\ntools: {t: {args: {x: str}, require: {r: s != args.x}, after: s = args.x}}",
            REGULAR,
            None,
        ),
        ("state: {s: str = ''}\ntools: {t: {args: {x: str}, require: {r: s != 'a'}, after: s += args.x}}", TURING, "s"),
        ('state: {log: "list[int] = []"}\ntools: {t: {after: "log += [1]"}}', REGULAR, None),
        ('state: {d: "dict[str, int] = {}", n: int = 0}\ntools: {t: {after: "n = d[\'a\']"}}', TURING, "d"),
        ("tools: {t: {args: {id: str}, require: {r: 'not called(t, id=args.id)'}}}", TURING, "count(t, id=...)"),
        ("tools: {t: {args: {id: bool}, require: {r: 'not called(t, id=args.id)'}}}", REGULAR, None),
        ("tools: {a: {}, b: {require: {r: count(b) < count(a)}}}", TURING, "count(a)"),
        ("state: {n: int = 0}\ntools: {up: {after: n += 1}, t: {require: {r: n > 5}}}", REGULAR, None),
        (f"state: {{n: int = 0}}\ntools: {{{UP_DOWN}}}", FREE, "counter n"),
        (f"state: {{n: int = 0}}\ntools: {{{UP_DOWN.replace('up: {', 'up: {require: {r: n < 3}, ')}}}", REGULAR, None),
        (f"state: {{n: int = 0}}\ntools: {{{UP_DOWN}, t: {{after: n = n * 2}}}}", TURING, "n"),
        (
            f"state: {{n: int = 0}}\ntools: {{{UP_DOWN}}}\n{RECURSIVE % 'up, down'}",
            TURING,
            "counter n and stack of frames",
        ),
        (
            "state: {n: int = 0}\ntools: {a: {after: n += 1}, b: {require: {r: n > -3}, after: n += -1}}",
            FREE,
            "counter n",
        ),
        (f"{UNREAD}\ntools: {{{ZERO_TESTS}}}", TURING, "counter a and counter b"),
        (f"{NESTED}\ntools: {{t: {{args: {{k: str}}, after: 'd[args.k][args.k] = True'}}}}", TURING, "d"),
        ("tools: {t: {}}\nguards: {facts: {grounded: [ids]}}", TURING, "guard facts"),
        (f"tools: {{t: {{}}}}\n{RECURSIVE % 't'}", FREE, "stack of frames"),
        ("frames: {main: {tools: [f]}, f: {tools: [g]}, g: {}}", REGULAR, None),
        (
            f"context: {{k: str}}\nshared: {{key: k, state: {{b: bool = False}}}}\n{RECURSIVE % 'f'}",
            TURING,
            "shared state",
        ),
    ],
)
def test_a_policy_is_classified_by_what_its_rules_can_read(text, kind, deciding):
    found = classify(policy(text))
    assert found.kind == kind and (deciding in [each.name for each in found.deciding] or not found.deciding)
    assert bool(found.deciding) == bool(deciding)


SEEN = "state:\n  seen: set[str] = set()\ntools:\n"


@pytest.mark.parametrize(
    ("text", "deciding"),
    [
        ("tools: {t: {args: {x: str}, require: {r: said(args.x)}}}", ["the user's words"]),
        ("tools: {t: {}}\nlimits: {few: {count: t, max: 3}}", []),
        ("tools: {t: {}}\nlimits: {few: {count: t, max: 3, each: day}}", ["limit few"]),
        ("facts: {open: {returns: bool}}\ntools: {t: {require: {r: open()}}}", []),
        (SEEN + "  t*: {args: {x: str}, before: seen.add(args.x), require: {r: args.x not in seen}}", ["seen"]),
    ],
)
def test_words_limits_and_patterns_count_as_memory(text, deciding):
    assert [each.name for each in classify(policy(text)).deciding] == deciding


@tool
def save(text: str) -> None: ...


@tool
async def steer(run: Run) -> None: ...


def agent(**changes):
    return Agent(ScriptedModel(), **{"history": 3, "journal": ":memory:"} | changes)


def deciding(subject, **options):
    return [each.name for each in classify(subject, **options).deciding]


def test_each_part_of_an_agent_can_decide_its_class(tmp_path):
    memory = Memory(":memory:", embedder=None).tools()
    assert deciding(agent(tools=[save, ask_user, memory[0], *file_tools(tmp_path)])) == []
    assert deciding(agent(history=None, window=100)) == ["history"]
    assert deciding(agent(pattern=atomic(react))) == ["pattern"]
    assert deciding(agent(tools=memory)) == ["tool remember", "tool forget"]
    assert deciding(agent(tools=memory, policy=policy("tools: {recall: {effect: read}}"))) == []
    assert deciding(agent(tools=file_tools(tmp_path, write=True))) == ["tool file_write"]
    assert deciding(agent(tools=[steer])) == ["tool steer"]
    assert deciding(agent(tools=[save]), stores=["save"]) == ["tool save"]
    assert deciding(agent(tools=[agent(name="helper", tools=memory[:2]).as_tool("Helps.")])) == ["tool remember"]
    assert deciding(agent(policy=policy(RECURSIVE % "f"), mode="shadow")) == ["shadow mode"]
    with pytest.raises(UsageError, match="Did you mean 'save'"):
        classify(agent(tools=[save]), stores=["safe"])


def test_the_budget_is_reported_apart_and_does_not_change_the_class():
    bounded, free = (classify(agent(history=None, budget=Budget(steps=steps))).to_json() for steps in (7, None))
    assert bounded["class"] == free["class"] == free["with_budget"]["class"] == TURING
    assert bounded["with_budget"]["class"] == REGULAR and "7 model calls" in bounded["with_budget"]["why"]
    assert bounded["decidable"]["Can it reach a bad state?"].startswith("undecidable")


def test_two_members_that_communicate_with_a_stack_each_are_turing_complete():
    def team(first, second, window=4, **options):
        roles = [Role("a", tools=first, window=window), Role("b", tools=second, window=4)]
        edges = [Edge("one", "a", "tell", "b", "two"), Edge("two", "b", "answer", USER, END)]
        return agent(pattern=Team(roles, edges, **options), policy=policy(RECURSIVE % "f"))

    assert classify(replace(team([], []), policy=None)).kind == REGULAR
    assert classify(team(["f"], [])).kind == FREE
    assert classify(team(["f"], ["f"])).kind == TURING and deciding(team(["f"], ["f"])) == ["members a and b"]
    plain = team([], []).pattern
    assert deciding(agent(pattern=type("Own", (Team,), {})(plain.roles, plain.protocol))) == ["pattern"]
    assert deciding(team([], [], window=None)) == ["messages of a"]
    assert deciding(team([], [], oversight=Oversight(memory=Memory(":memory:", embedder=None)))) == ["lessons of team"]


@pytest.mark.parametrize(
    ("needs", "kind"),
    [
        ({}, REGULAR),
        ({"slots": {"cabin": 'Literal["economy", "first"]', "flight": "str"}}, REGULAR),
        ({"subtasks": {"plan": ["search", "leg"], "leg": ["search"]}}, REGULAR),
        ({"subtasks": {"leg": ["search", "plan"], "plan": ["leg"]}}, FREE),
        ({"slots": {"stops": "list[str]"}}, TURING),
        ({"notes": True}, TURING),
    ],
)
def test_the_starter_policy_is_proved_and_makes_an_agent_of_the_recommended_class(needs, kind):
    found = recommend("trip: one", reads=["search"], writes=["book"], confirm=["book"], **needs)
    rules = parse_policy(found.policy)
    report = check(rules, findings=False)
    assert found.kind == kind and report.ok and "book-is-confirmed" in report.properties
    assert classify(agent(policy=rules, history=found.history)).kind == kind


@pytest.mark.parametrize(
    ("needs", "said"),
    [
        ({"reads": []}, "at least one tool"),
        ({"reads": "search"}, "lists of names"),
        ({"reads": ["a: b"]}, "cannot be a name"),
        ({"writes": ["search"]}, "named twice"),
        ({"confirm": ["search"]}, "is not a write"),
        ({"subtasks": {"plan": ["serch"]}}, "Did you mean 'search'"),
        ({"slots": {"n": "float"}}, "Use `decimal`"),
        ({"slots": {"n": "bool\nothers: allow"}}, "make no policy"),
    ],
)
def test_requirements_that_make_no_sense_are_refused(needs, said):
    with pytest.raises(UsageError, match=said):
        recommend("task", **{"reads": ["search"]} | needs)


@pytest.mark.heavy
def test_the_commands_write_a_starter_and_gate_on_its_class():
    words = ["recommend", "trip", "--read", "search", "--confirm", "book", "--subtask", "plan=search, plan"]
    assert json.loads(endstop(*words, "--output", "trip.yaml", "--json").stdout)["class"] == FREE
    assert endstop(*words, "--output", "trip.yaml").returncode == 2
    done = endstop("classify", "trip.yaml", "--at-most", "regular")
    assert done.returncode == 1 and "Decided by stack of frames" in done.stdout
