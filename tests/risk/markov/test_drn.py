import gzip
import json

import pytest

from endstop.core.errors import UsageError
from endstop.risk.markov import Markov, read_drn, solve, to_drn
from tests.support import endstop

COIN = """// A comment
@type: DTMC
@parameters

@reward_models
flips time
@nr_states
3
@nr_choices
3
@model
state 0 [1, 0] init
//[x=0]
\taction flip [0, 1/2]
\t\t0 : 1/2
\t\t1 : 0.125
\t\t2 : 3/8
state 1 [0, 0] "on edge" done
\taction 0 [0, 0]
\t\t1 : 1
state 2 [0, 0] done
\taction 0 [0, 0]
\t\t2 : 1
"""


@pytest.mark.parametrize(
    "saved",
    [
        COIN.encode(),
        COIN.replace("\n", "\r\n").encode("utf-8-sig"),
        COIN.replace("\t", "    ").rstrip().encode("utf-16"),
        gzip.compress(COIN.encode()),
    ],
    ids=["plain", "windows", "wide", "gzip"],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, saved):
    (tmp_path / "coin.drn").write_bytes(saved)
    model = read_drn(tmp_path / "coin.drn")
    answers = [
        solve(model, q).upper for q in ('P=? [F "on edge"]', 'R{"flips"}=? [F "done"]', 'R{"time"}=? [F "done"]')
    ]
    assert answers == pytest.approx([0.25, 2, 1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("DTMC", "CTMC", "Only DTMC and MDP"),
        ("3/8", "3/9", "state 0 sums to 0.958"),
        ("3/8", "3/0", "coin.drn:17: Expected a number"),
        ("3/8", "-3/8", "probability -0.375"),
        ("3/8", "1e-999", "a float can hold"),
        ("2 : 3/8", "7 : 3/8", "leads to state 7"),
        ("state 2 [0, 0] done\n\taction 0 [0, 0]\n\t\t2 : 1\n", "", "cut short"),
        ("state 1", "state 5", "in order"),
        (" init", "", "label init"),
        ("[1, 0]", "[1]", "Expected 2 rewards"),
        ("[1, 0]", "[-1, 0]", "negative"),
        ("@parameters\n", "@parameters\np", "has parameters"),
        ("// A comment", "{}", "Is this a DRN file"),
    ],
)
def test_a_bad_file_says_where_and_why(tmp_path, old, new, message):
    (tmp_path / "coin.drn").write_text(COIN.replace(old, new))
    with pytest.raises(UsageError, match=message):
        read_drn(tmp_path / "coin.drn")


def test_an_export_reads_back_and_a_name_stays_a_name(tmp_path):
    model = Markov.of(
        [[{0: 1}], [{0: 0.1, 1: 0.9}, {1: 1}]], labels={"a\nstate 9": [0]}, rewards={"c": [[0], [2, 1]]}, initial=1
    )
    (tmp_path / "m.drn").write_text(to_drn(model))
    assert solve(read_drn(tmp_path / "m.drn"), 'Rmin=? [F "a_a_state_20_9"]').lower == pytest.approx(20)


@pytest.mark.heavy
def test_the_command(tmp_path):
    (tmp_path / "coin.drn").write_text(COIN)
    done = endstop("solve", "coin.drn", 'P=? [F "done"]', 'R{"time"}=? [F "on edge"]', "--json")
    assert done.returncode == 0
    assert [(each["lower"], each["upper"]) for each in json.loads(done.stdout)["results"]] == [(1, 1), ("inf", "inf")]
    late = endstop("solve", "coin.drn", 'P=? [F "on edge"]', "--seconds", "1e-9")
    assert (late.returncode, "unknown" in late.stdout) == (1, True)


@pytest.mark.parametrize(("line", "expected"), [("c  ", {"c": 1, "": 2}), (" c ", {"": 1, "c": 2})])
def test_rewards_with_no_name_stand_where_storm_leaves_a_space(tmp_path, line, expected):
    path = tmp_path / "m.drn"
    path.write_text(f"@type: DTMC\n@reward_models\n{line}\n@model\nstate 0 [1, 2] init\naction 0 [0, 0]\n0 : 1\n")
    assert {name: each[0] for name, each in read_drn(path).rewards.items()} == expected
