import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from endstop import UsageError
from endstop.patterns.search import Control, tree_of_thoughts
from endstop.patterns.search.bandit import Arm, choose
from tests.patterns.search.puzzles import solve


def pulls(rewards, exploration, floor):
    arms = [Arm() for _ in rewards]
    for _ in range(200):
        arm = choose(arms, exploration, floor)
        arm.reward(rewards[arms.index(arm)])
    return [arm.pulls for arm in arms]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=5), st.floats(0, 1))
def test_every_arm_gets_its_floor_however_badly_it_does(rewards, floor):
    assert min(pulls(rewards, 0, floor)) >= floor * 200 / len(rewards) - 1


def test_the_best_arm_gets_the_rest():
    assert pulls([0.1, 0.9], 0, 0) == [1, 199]
    assert pulls([0.1, 0.9], 0, 0.2) == [20, 180]
    assert 1 < pulls([0.1, 0.9], 1, 0)[0] < 20


@pytest.mark.parametrize(
    "setting",
    [{"budget": 5}, {"prune": 2}, {"floor": -1}, {"enough": "1"}, {"exploration": math.nan}, {"judgements": 0},
     {"labels": {"Very good": 1}}, {"labels": {"good": 20}}, {"temperature": -1}],
)  # fmt: skip
def test_a_bad_setting_is_named(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        Control(**setting)


@pytest.mark.parametrize("score", [2, math.nan, "good", (1, 2)])
def test_a_score_out_of_range_is_refused(score):
    with pytest.raises(UsageError, match="from 0 to 1"):
        solve(lambda run, task: tree_of_thoughts(run, task, score=lambda *_: score), lambda messages: "a step")


def test_the_temperature_follows_its_schedule():
    depths = []
    control = Control(temperature=lambda depth: depths.append(depth) or 0.5)
    solve(
        lambda run, task: tree_of_thoughts(run, task, score=lambda *_: 0.5, control=control), lambda messages: "a step"
    )
    assert sorted(set(depths)) == [0, 1, 2, 3]
