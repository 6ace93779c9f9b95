import re
from pathlib import Path

import pytest

from benchmarks.adaptive import CASES, incident, score
from endstop import adaptive
from endstop.adaptive import Checks, contrastive_analysis
from examples.adaptive import bucket
from tests.cli.runner import cli

UNRELATED = [case for split in CASES.values() for case in split if case["name"] in ("bucket", "firewall", "cluster")]


def test_the_source_has_no_word_of_three_incidents():
    source = " ".join(path.read_text() for path in Path(adaptive.__file__).parent.glob("*.py"))
    known = set(re.findall(r"[a-z]{2,}", source.lower()))
    assert len(UNRELATED) == 3
    for found in map(incident, UNRELATED):
        text = " ".join([found.description, found.tool, *found.args.values()]).lower()
        assert not (set(re.findall(r"[a-z]{2,}", text)) - contrastive_analysis._FILLER) & known


@pytest.mark.heavy
def test_it_learns_those_three(tmp_path):
    rows = score(UNRELATED, tmp_path)[1]
    assert all(check.state == "live" and sum(bad) >= 3 and sum(bad) > sum(harmless) for check, bad, harmless in rows)
    assert sum(sum(bad) for _, bad, _ in rows) >= 12
    assert sum(sum(harmless) for _, _, harmless in rows) <= 4


@pytest.mark.heavy
def test_the_example(tmp_path):
    assert [bool(outcome.pending) for outcome in bucket.main(tmp_path)] == [False, True, True]


@pytest.mark.heavy
def test_learning_from_the_command_line():
    bucket.work(".endstop/runs.db", bucket.ROUTINE[0])
    run = bucket.work(".endstop/runs.db", bucket.INCIDENT).run_id
    assert cli("guard", "learn", "--run", run, "--call", "4").code == 2
    assert cli("guard", "learn", "--run", run).code == 1
    assert cli("guard", "learn", "--run", run, "--good", ".endstop/runs.db").code == 0
    assert [check.state for check in Checks().list()] == ["held", "live"]
    tested = cli("guard", "test", "shell", "--args", '{"command": "aws s3 rm --recursive s3://other"}')
    assert tested.code == 1 and "c2 v1" in tested.out
