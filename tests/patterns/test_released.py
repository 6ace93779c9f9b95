"""A run that 0.1.0 left unfinished goes on under today's pattern, or is refused and left as it was."""

import shutil
from pathlib import Path

import pytest

from endstop import Approve, Budget, Diverged
from tests.patterns.released import RUNS, agent

REFUSED = {"code_actions": "code_actions", "mrkl": "mrkl", "tree": "tree_of_thoughts"}


def approved(name, tmp_path):
    wrote = []
    made = agent(name, shutil.copy(Path(__file__).with_name("released.sqlite"), tmp_path), wrote)
    stopped = made.runs.get(name)
    assert stopped.status in ("awaiting_approval", "budget_steps")
    for pending in stopped.pending:
        made.runs.decide(name, pending.id, Approve("ann"))
    return made, wrote, ["a"] * len(stopped.pending)


@pytest.mark.parametrize("name", [name for name in RUNS if name not in REFUSED])
def test_a_run_whose_replies_can_still_be_read_goes_on(name, tmp_path):
    made, wrote, expected = approved(name, tmp_path)
    outcome = made.resume_sync(name, budget=Budget(steps=9))
    assert (outcome.why, outcome.value, wrote) == ("done", "Done.", expected)


@pytest.mark.parametrize("name", REFUSED)
def test_any_other_is_refused_and_left_as_it_was(name, tmp_path):
    made, wrote, _ = approved(name, tmp_path)
    before = list(made.journal.read(name))
    with pytest.raises(Diverged, match=f"unchanged. The pattern `{REFUSED[name]}` .* cancel it, and start a new run"):
        made.resume_sync(name, budget=Budget(steps=9))
    assert list(made.journal.read(name)) == before and not wrote
    made.runs.cancel(name, by="ann")
    assert made.runs.get(name).status == "cancelled"
