"""Frames in the language and in the machine."""

import re
from datetime import UTC, datetime

import pytest

from endstop.core.errors import PolicyError
from endstop.policy import Attempt, Machine
from endstop.policy.frames import recursion, stack_move
from tests.support import policy

NOW = datetime(2030, 1, 1, tzinfo=UTC)
PLAN = """
    state: {spent: int = 0}
    tools:
      pay: {}
      note: {args: {text: str}, after: notes.add(args.text); spent += 1}
    frames:
      main:
        state: {best: int = 0, limit: int = 100}
        tools: [pay, plan]
      plan:
        state: {best: int = 0, limit: int = 100, notes: "set[str] = set()"}
        tools: [note, plan]
        enter:
          args: {limit: int}
          require: {narrower: args.limit < limit}
          after: limit = args.limit
        leave:
          args: {price: int}
          require: {within: args.price <= limit}
          after: best = args.price
"""


def make(machine, tool, **args):
    """The rules that deny the call. If none does, it succeeds."""
    attempt = Attempt(tool, args, NOW)
    return [each.rule for each in machine.check(attempt).breaches or machine.succeed(attempt, None)]


def test_each_entry_has_its_own_variables_and_a_return_restores_the_callers():
    machine = Machine(policy(PLAN))
    assert not make(machine, "plan", limit=9) + make(machine, "note", text="outer") + make(machine, "plan", limit=5)
    assert machine.frames == ("main", "plan", "plan") and machine.variables["notes"] == set()
    assert make(machine, "plan", limit=7) == ["narrower"] and make(machine, "leave_plan", price=7) == ["within"]
    assert not make(machine, "note", text="inner") + make(machine, "leave_plan", price=4)
    assert [machine.variables[name] for name in ("notes", "limit", "best", "spent")] == [{"outer"}, 9, 4, 2]


def test_tools_and_answers_keep_to_their_frames():
    machine = Machine(policy(PLAN))
    assert make(machine, "note", text="") == ["frame"] and make(machine, "leave_plan", price=0) == ["frame"]
    make(machine, "plan", limit=9)
    assert make(machine, "pay") == ["frame"] and [each.rule for each in machine.finish(NOW)] == ["frame"]
    assert not make(machine, "leave_plan", price=1) + make(machine, "pay") and not machine.finish(NOW)


def test_a_boundary_whose_after_fails_moves_nothing():
    machine = Machine(policy(PLAN.replace("after: limit = args.limit", "after: limit = [1][args.limit]")))
    assert make(machine, "plan", limit=3) == ["after"] and machine.frames == ("main",)


def test_the_shape_of_the_frames_is_plain_data():
    rules = policy(PLAN)
    assert [stack_move(rules, name) for name in ("plan", "leave_plan", "pay", "main", "")] == [1, -1, 0, 0, 0]
    assert recursion(rules) == ["plan", "plan"] and not recursion(policy(PLAN.replace("note, plan", "note")))
    assert Machine(policy("state: {frame: int = 0}")).frames == ()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (
            "pay: {}",
            "pay: {require: {r: len(notes) > 0}}",
            "5: the rule 'r' of pay runs in main, which has no variable notes",
        ),
        ("after: best = args.price", "after: notes = set()", "the `after` of leave_plan runs in main"),
        ("after: best = args.price", "after: frame = 'main'", "'frame' is not a variable of `state`"),
        ("[pay, plan]", "[plan]", "pay is in no frame"),
        ("[pay, plan]", "[pay]", "no run can enter plan"),
        ("[pay, plan]", "[pay, plna]", "Did you mean 'plan'?"),
        ("[pay, plan]", "pay", "is a list of names"),
        ("[note, plan]", "[note, main]", "'main' is no tool and no frame to enter"),
        ("  main:", "  top:", "`frames` needs `main`"),
        ("pay: {}", "pay: {}\n      leave_plan: {}", "needs the name leave_plan"),
        ("limit: int = 100}", "limit: int = 1}", "declares limit otherwise"),
        ("{spent: int = 0}", "{spent: int = 0, best: int = 0}", "'best' is already declared"),
        ("{spent: int = 0}", "{spent: int = 0, frame: int = 0}", "'frame' is already declared"),
        ("args: {price: int}", "returns: int", "unknown key 'returns'"),
    ],
)
def test_a_wrong_frame_is_refused_at_load(old, new, said):
    with pytest.raises(PolicyError, match=re.escape(said)):
        policy(PLAN.replace(old, new))
