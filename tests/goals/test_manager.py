import math

import pytest

from endstop import UsageError
from endstop.goals import Beliefs, Evidence, GoalKind, GoalManager, Percept, Request

WATER = GoalKind("water", "Water a bed.", bool, aliases=["Too Dry"])
MANAGER = GoalManager(
    WATER, GoalKind("weed", "Weed a bed.", bool, priority="low"), subjects=["Bed 1", "Bed 2", "Bed 3"]
)


def test_requests_for_the_same_thing_become_one_goal():
    goals = {}
    MANAGER.add(goals, Request("TOO_DRY", " bed-1", priority="High", deadline="2030-01-02", source="probe"))
    goal = MANAGER.add(goals, Request("water", "Bed 1", priority="low", deadline="1970-01-01T02:00+01:00"))
    assert list(goals) == ["water:Bed 1"]
    assert (goal.priority, goal.deadline, goal.sources) == (3, 3600, ["probe", "user"])


def test_numbers_in_a_subject_are_not_run_together():
    manager = GoalManager(WATER, subjects=["Bed 11", "Bed 1-1"])
    found = [manager.normalise(Request("water", name)).subject for name in ("bed_11", "bed 1.1")]
    assert found == ["Bed 11", "Bed 1-1"]


def request_of(kind, subject, *more):
    return Request(kind, subject, **dict(zip(("priority", "deadline", "source", "withdrawn"), more, strict=False)))


def test_rank_is_by_priority_then_deadline_then_arrival():
    goals = {}
    requests = [("weed", "bed1"), ("water", "bed2"), ("water", "bed1"), ("water", "bed3", None, "2030-01-01")]
    for request in [*requests, ("weed", "bed3", "critical")]:
        MANAGER.add(goals, request_of(*request))
    assert [goal.id for goal in MANAGER.rank(goals)] == [
        "weed:Bed 3", "water:Bed 3", "water:Bed 2", "water:Bed 1", "weed:Bed 1",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("given", "told"),
    [
        (("watr", "bed1"), "Did you mean 'water'"),
        (("water", "lawn"), "no subject"),
        (("water", 1), "texts"),
        (("water", "x" * 999), "texts"),
        (("water", "bed1", 9), "no priority"),
        (("water", "bed1", None, "soon"), "no time"),
        (("water", "bed1", None, None, "user", "no"), "true or false"),
    ],
)
def test_what_is_no_goal(given, told):
    with pytest.raises(UsageError, match=told):
        MANAGER.normalise(request_of(*given))


def test_two_kinds_cannot_share_a_name():
    with pytest.raises(UsageError, match="share"):
        GoalManager(WATER, GoalKind("too-dry", "", bool))


@pytest.mark.parametrize(
    ("value", "age", "doubt"),
    [
        (1.1, 0, ""),
        (1.2, 0, "conflicts"),
        (1, 61, "Stale: b"),
        *[(value, 0, "missing") for value in (None, math.nan, "NaN", True)],
        *[(1, age, "missing") for age in (-5, math.nan, None)],
    ],
)
def test_only_fresh_and_agreed_evidence_is_believed(value, age, doubt):
    beliefs = Beliefs({"wet": Evidence(sources=2, tolerance=0.1, max_age=60)})
    for percept in [("a", 1, 0), ("b", 1, 0), ("b", value, age)]:
        beliefs.tell(Percept("bed", "wet", percept[1], percept[0], age=percept[2]))
    assert doubt in beliefs.doubt("bed", "wet") and beliefs.about("bed") == ({} if doubt else {"wet": 1})
    beliefs.now += 61
    assert beliefs.about("bed") == {}
