import gc
from dataclasses import replace
from pathlib import Path

import pytest

from endstop import Agent, Diverged, JournalError, UsageError
from endstop.testing import ScriptedModel, call, recorded_runs, replay
from tests.support import policy

PAID = []


def pay(amount: int) -> str:
    """Pay money out."""
    PAID.append(amount)
    return "paid"


def capped(cap):
    return policy(f"tools:\n  pay:\n    args: {{amount: int}}\n    require: {{cap: args.amount <= {cap}}}")


def production():
    """No key is set, and nothing listens at the model's address."""
    return Agent("openai:gpt-5", tools=[pay], policy=capped(10))


def record(*run_ids, path="my runs?/recorded.db"):
    recorder = replace(production(), model=ScriptedModel(call("pay", amount=5), "Paid."), journal=path)
    for run_id in run_ids:
        recorder.run_sync("Pay 5.", run_id=run_id)
    PAID.clear()
    return recorder, Path(path)


def test_a_replay_needs_no_key_calls_no_tool_and_touches_no_file(tmp_path):
    path = record("r")[1]
    gc.collect()  # closes the recorder's connection
    before = {each: each.read_bytes() for each in tmp_path.rglob("*") if each.is_file()}
    assert replay(production(), path).value == "Paid."
    assert {each: each.read_bytes() for each in tmp_path.rglob("*") if each.is_file()} == before
    assert not PAID


def test_a_journal_that_is_still_open_is_read_whole():
    recorder, path = record("first", "second")
    assert Path(f"{path}-wal").stat().st_size
    assert recorded_runs(path) == ["first", "second"]
    assert replay(production(), path, "second") == recorder.replay_sync("second")


@pytest.mark.parametrize(
    ("change", "message"), [({"instructions": "Be brief."}, "Be brief."), ({"policy": capped(4)}, r"denied: \[cap\]")]
)
def test_a_change_that_matters_fails_the_test(change, message):
    with pytest.raises(Diverged, match=message):
        replay(replace(production(), **change), record("r")[1])


def test_a_policy_that_decides_the_same_passes():
    assert replay(replace(production(), policy=capped(6)), record("r")[1]).why == "done"


def test_a_wrong_recording_or_run_is_an_error_and_never_a_pass():
    path = record("first", "second")[1]
    Path("empty.db").touch()
    Path("notes.txt").write_text("Not a journal. " * 100)
    for arguments, error, message in [
        ([path], UsageError, "Say which"),
        ([path, "frist"], UsageError, "Did you mean 'first'"),
        (["absent.db"], UsageError, "There is no recording"),
        (["empty.db"], UsageError, "holds no run"),
        (["notes.txt"], JournalError, "notes.txt"),
    ]:
        with pytest.raises(error, match=message):
            replay(production(), *arguments)
