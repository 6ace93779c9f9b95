from datetime import UTC, datetime, timedelta
from itertools import product
from random import Random

import pytest

from endstop import Agent, ToolError, tool
from endstop.core.model import ToolSpec
from endstop.policy import Attempt, Machine
from endstop.policy.guided_decoding import MAX_CHOICES, narrow
from endstop.testing import ScriptedModel, call
from tests.support import policy

NOW = datetime(2030, 1, 1, tzinfo=UTC)
DOMAINS = {"id": ["a", "b", "c", "z"], "n": [0, 1, 2, 3], "x": [1, 1.5, 2.0], "flag": [False, True]}
SPEC = ToolSpec("act", "", {"type": "object", "properties": {name: {} for name in DOMAINS}})
FRAME = """
types:
  Row: {id: str, n: int}
context:
  rates: list[decimal] = [1.5, 2.0]
  customer: str = "c"
shared:
  key: customer
  state:
    taken: set[str] = set()
state:
  held: str | None = None
  seen: set[str] = set()
  prices: dict[str, int] = {}
  rows: list[Row] = []
tools:
  look:
    args: {id: str, n: int, x: decimal, flag: bool}
    returns: Row
    after: |
      held = args.id
      seen.add(args.id)
      prices[args.id] = args.n
      rows = rows + [result]
  act:
    args: {id: str, n: int, x: decimal, flag: bool}
    require:
      rule: >-
        RULE
"""
ATOMS = [
    "args.id == held", "held == args.id", "args.id in seen", "args.id in prices", "args.id in ['a', 'z']",
    "args.id + '' in 'abc'", "args.id in taken", "args.id == rows[0].id", "args.id in [row.id for row in rows]",
    "prices[args.id] <= 1", "prices[args.id] == args.n", "args.n in rates", "args.x in rates", "args.x == args.n",
    "args.n == len(seen)", "args.n == rates[1]", "args.x == prices['a']", "args.n > 1", "args.flag",
    "args.flag == (held is None)", "held is None", "len(seen) > 1", "called(look)", "called(look, id=args.id)",
    "called(look, id=args.id, n=args.n)", "called(look, x=args.x)", "called(look, flag=args.flag)",
    "count(look, n=args.n) > 1", "total(look.n, id=args.id) > 0", "failures(look, id=args.id) > 0",
    "last(look, id=args.id) is not None", "last(look, id=args.id).n > 0", "any(row.id == args.id for row in rows)",
    "any(row.n == args.n for row in rows if row.id != args.id)", "all(prices[args.id] <= row.n for row in rows)",
    "any(prices[args.id] > row.n for row in rows)", "any(a == args.id for a in seen for b in seen if a < b)",
    "now > datetime('2030-01-01T00:00:01')", "actor == 'agent'", "held.lower() == args.id",
]  # fmt: skip


def machine_for(rule, *looked):
    machine = Machine(policy(FRAME.replace("RULE", rule)))
    for id, n in looked:
        assert not machine.succeed(Attempt("look", {"id": id, "n": n, "x": 1.5, "flag": True}, NOW), {"id": id, "n": n})
    return machine


def listed(spec):
    return spec and {name: s["enum"] for name, s in spec.parameters["properties"].items() if "enum" in s}


def random_rule(random, depth):
    if not depth or random.random() < 0.25:
        return random.choice(ATOMS)
    form = random.choice(["({}) and ({})", "({}) and ({})", "({}) or ({})", "not ({})", "({}) if ({}) else ({})"])
    return form.format(*(random_rule(random, depth - 1) for _ in range(3)))


@pytest.mark.heavy
def test_it_never_hides_a_call_that_the_gate_would_admit():
    calls = [dict(zip(DOMAINS, values, strict=True)) for values in product(*DOMAINS.values())]
    admitted = hidden = 0
    for seed in range(200):
        random = Random(seed)
        rule = ATOMS[seed] if seed < len(ATOMS) else random_rule(random, 2)
        machine = machine_for(rule)
        enum = {"id": {"enum": DOMAINS["id"]}} if seed % 3 == 2 else {}
        spec = ToolSpec("act", "", {"properties": SPEC.parameters["properties"] | enum})
        for _ in range(4):
            machine.load_shared({"taken": []})
            offer = listed(narrow(spec, machine, NOW, "agent"))
            machine.load_shared({"taken": ["b"]})  # another run, while the model thinks
            for args in calls:
                shown = offer is not None and all(args[name] in values for name, values in offer.items())
                if machine.check(Attempt("act", args, NOW + timedelta(seconds=5))).decision != "deny":
                    assert shown, (seed, rule, args, offer)
                    admitted += 1
                hidden += not shown
            step = Attempt("look", args := random.choice(calls), NOW)
            assert not (machine.fail(step) if random.random() < 0.2 else machine.succeed(step, args))
    assert admitted > 10_000 and hidden > 10_000


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("args.id == held", {"id": ["b"]}),
        ("args.id in seen and args.id != held", {"id": ["a"]}),
        ("args.id == held or args.id == 'z'", {"id": ["b", "z"]}),
        ("prices[args.id] <= 1", {"id": ["a"]}),
        ("called(look, id=args.id, n=args.n)", {"id": ["a", "b"], "n": [1, 3]}),
        ("called(look, flag=args.flag, x=args.x)", {"flag": [True], "x": [1.5]}),
        ("last(look, id=args.id).n > 2", {"id": ["b"]}),
        ("any(row.id == args.id for row in rows if row.n > 2)", {"id": ["b"]}),
        ("args.n in rates", {"n": [2]}),
        ("args.n > 1", {}),
        ("args.id == held or args.flag", {}),
        ("args.id in taken", {}),
        ("held is None", None),
        ("prices[args.id] > 9", None),
        ("args.id == rows[7].id", None),
    ],
)
def test_what_is_offered(rule, expected):
    assert listed(narrow(SPEC, machine_for(rule, ("a", 1), ("b", 3)), NOW, "agent")) == expected


def test_the_tools_own_list_is_filtered_and_never_widened():
    spec = ToolSpec("act", "", {"properties": {"id": {"enum": ["c", "b", "a"]}, "n": {"enum": [1, 2, 3]}}})
    machine = machine_for("args.id in ['a', 'b', 'z'] and args.n > 1")
    assert listed(narrow(spec, machine, NOW, "agent")) == {"id": ["b", "a"], "n": [2, 3]}
    assert listed(spec) == {"id": ["c", "b", "a"], "n": [1, 2, 3]}


def test_a_long_list_is_not_put_in_the_prompt():
    machine = machine_for("args.id in seen", *[(str(n), n) for n in range(MAX_CHOICES + 1)])
    assert narrow(SPEC, machine, NOW, "agent") == SPEC


@pytest.mark.parametrize(("others", "expected"), [("deny", None), ("ask", SPEC), ("allow", SPEC)])
def test_a_tool_with_no_entry(others, expected):
    assert narrow(SPEC, Machine(policy(f"others: {others}\ntools:\n  look: {{}}")), NOW, "agent") == expected


class Watched(ScriptedModel):
    async def complete(self, request):
        self.offers.append({spec.name: listed(spec) for spec in request.tools})
        return await super().complete(request)


def offers(*replies, **options):
    @tool(effect="read")
    def find() -> list[str]:
        return ["a", "b"]

    def take(id: str) -> str:
        if id == "a":
            raise ToolError("Gone.")
        return "Taken."

    rules = """
    state:
      ids: list[str] = []
    tools:
      find: {effect: read, returns: "list[str]", after: ids = result, require: {once: not called(find)}}
      take: {args: {id: str}, require: {found: args.id in ids}}
    """
    model = Watched(*replies, "Done.")
    model.offers = []
    outcome = Agent(model, tools=[find, take], policy=policy(rules), journal=":memory:", **options).run_sync("Go")
    assert outcome.why == "done"
    return model.offers


def test_an_agent_offers_known_values_less_those_turned_down():
    assert offers(call("find"), call("take", id="a"), guided=True) == [
        {"find": {}},
        {"take": {"id": ["a", "b"]}},
        {"take": {"id": ["b"]}},
    ]


def test_it_is_off_unless_the_agent_or_the_model_asks():
    assert offers() == [{"find": {}, "take": {}}]
