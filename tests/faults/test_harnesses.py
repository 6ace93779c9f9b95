"""A sample of the campaign, the fuzzer and the breaks, so that each of them still runs."""

import re
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.heavy


def output_of(module, *words):
    command = [sys.executable, "-m", f"tests.faults.{module}", *map(str, words)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_sample_of_the_campaign_strikes_with_every_fault_and_nothing_fails():
    assert len(re.findall(r"4 trials, [1-9]\d* faults, \d+ doubts, 0 failed", output_of("campaign", "--size", 4))) == 6


@pytest.mark.parametrize("reader", ["policy", "trace", "drn", "pctl", "import"])
def test_a_short_fuzz_gets_past_the_syntax_and_finds_nothing(reader, tmp_path):
    pytest.importorskip("atheris")
    printed = output_of("fuzz", reader, "--seconds", 2, "--findings", tmp_path)
    assert re.search(r" [1-9]\d* accepted, 0 findings", printed)


def test_a_break_is_made_in_a_copy_and_caught():
    assert "1 of 1 breaks" in output_of("breaks", "a scope brings back a tool that its parent dropped")
