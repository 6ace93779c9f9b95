import gzip
import json
import re
from collections import Counter

import pytest

from endstop import Outcome, Why
from endstop.evaluation import SCORERS, Task, load_tasks

auto = SCORERS["auto"].verdict


@pytest.mark.parametrize(
    ("scorer", "expected", "right", "wrong"),
    [
        ("auto", 1250, "That is $1,250.00.", "1250 less 1"),
        ("auto", "3 - 8\n#### -5", "It is -$5", "pages 3-5"),
        ("auto", 0.5, {"share": 0.5, "unit": "all"}, "5"),
        ("auto", 7, {"steps": 3, "answer": 7}, {"boxes": 12, "price": 7}),
        ("auto", "12", "12 euros", "120"),
        ("auto", "Paris", " paris. ", "Not Paris"),
        ("auto", True, "**True.**", "1"),
        ("auto", {"a": [1]}, 'Here it is:\n\n```json\n{"a": [1]}\n```', '{"a": [1]} or {"a": [2]}'),
        ("exact", {"a": [1]}, '{"a": [1.0]}', {"a": [2]}),
        ("exact", "Canberra", "**Canberra**", "It is Canberra."),
        ("exact", "__init__", "`__init__`", "init"),
        ("exact", "2*3*4", "2*3*4", "234"),
        ("contains", "42", "It is 42.", "It is 142, or 42.5"),
        ("contains", "New York", "It is **New** York.", "New Yorker"),
        ("number", "2", "two, so 2", "no idea"),
    ],
)
def test_scorers(scorer, expected, right, wrong):
    verdicts = [SCORERS[scorer](Task("", expected), Outcome("r", Why.DONE, value)) for value in (right, wrong)]
    assert verdicts == [True, False]


STATING_84 = [
    "84.",
    "The total is **$84** (12 boxes x $7).",
    "It's **$84**, not $91.",
    "It is not 91 but 84.",
    "84 rather than 91",
    "91 is wrong. It comes to 84.",
    "12 × 7 = 84",
    "84 = 12 × 7",
    "A box is $7, so you pay 12 × 7 = 84 dollars.",
    "It is 84, by note [ab12f91].",
    "**12 boxes** at $7 = $84",
    "1. Count the boxes\n2. Multiply\n\nYou pay 84 dollars.",
    "**Step 1:** 10 * 7 = 70\n**Step 2:** 70 + 14 = 84\nShe pays 84 dollars.",
    "There are 12 boxes at $7 each. Therefore, you pay $84.",
    "The answer is 84. Each of the 12 costs 7.",
    "**Answer:**\n\n84\n\nThat is 12 lots of 7.",
    "First the answer is 70. With the rest:\n\n**Final answer:** 84",
    r"With 12 at 7 each, $\boxed{84}$.",
    "12 at 7 each\n#### 84",
]


@pytest.mark.parametrize("reply", STATING_84)
def test_the_number_that_a_reply_states_passes_and_no_other_that_it_mentions(reply):
    assert [number for number in (1, 2, 7, 12, 70, 84, 91) if auto(Task("", number), reply).passed] == [84]


@pytest.mark.parametrize(
    "reply",
    [
        "84 or 91",
        "The answer is 84? No, 91.",
        "84k",
        "**84** million",
        "\\boxed{\\sqrt{84}}",
        "Many say 84, but that's wrong.",
        "It might be 84, but I'm not sure.",
        "It is **84** or perhaps 91.",
        "Either **91** or **84**.",
        "It is not 84.",
        "I don't think the answer is 84.",
        "It is more than 84.",
        "Between 80 and 84.",
        "The answer is 84. Wait, it is 91.",
        "The answer is 91. The answer is 84.",
        "The total is $91. With the discount it would be 91 - 7 = $84.",
        "Ann pays 91 and Bo pays 84.",
    ],
)
def test_a_reply_that_states_no_one_number_is_unclear(reply):
    assert auto(Task("", 84), reply).passed is None
    assert not auto(Task("", 91), reply).passed and auto(Task("", 5), reply).passed is False


def test_a_number_that_the_task_gave_is_no_rival_unless_it_is_the_expected_one():
    task, reply = "How many jars are in 6 crates?", "The 6 crates hold 84 jars."
    assert [auto(Task(task, expected), reply).passed for expected in (84, 6)] == [True, None]


@pytest.mark.parametrize(
    ("reply", "passed"),
    [
        ("**Canberra**", True),
        ('"Canberra."', True),
        ("# Canberra", True),
        ("The capital of Australia is Canberra.", True),
        ("The capital is **Canberra**. It lies inland.", True),
        ("Sydney is larger.\n\n**Answer:** Canberra", True),
        ("It is Sydney.", False),
        ("It is **Sydney**, not Canberra.", None),
        ("It is not **Canberra**.", None),
        ("**Canberra** or Sydney", None),
        ("Is it **Canberra**?", None),
        ("**Sydney** is larger than **Canberra**.", None),
        ("It is **Canberra**. Actually, it is Sydney.", None),
        ("Many say **Canberra**.\nAnswer: Sydney", None),
    ],
)
def test_text_passes_only_where_it_is_the_replys_one_answer(reply, passed):
    assert auto(Task("", "Canberra"), reply).passed is passed


@pytest.mark.parametrize(
    ("expected", "answer", "passes"),
    [(2, "1/2", False), (0.5, "It is 1/2.", True), (3, "1e3", False), (1000, "1e3", True), (1000, "1{,}000", True),
     (-5, "\u20135", True), (5, "3\u20135", False), (2020, "12/25/2020", False), (0, "1/0", False),
     (0.75, r"\boxed{\frac{3}{4}}", True), (234, "2*3*4", False), ("é", "e\u0301", True), (1, "", False)],
)  # fmt: skip
def test_an_answer_is_read_whole_however_it_is_spelt(expected, answer, passes):
    assert SCORERS["auto"](Task("t", expected), Outcome("r", Why.DONE, answer)) is passes


@pytest.mark.heavy
def test_the_number_scorer_agrees_with_the_labels_of_gsm8k(data):
    """Also without each solution's last line, which marks its answer."""
    assert len(load_tasks(data("gsm8k") / "test.jsonl")) == 195
    with gzip.open(data("gsm8k") / "model_solutions.jsonl.gz") as lines:
        rows = list(map(json.loads, lines))
    unmarked = Counter()
    solutions = [(row, each) for row in rows for each in row.values() if isinstance(each, dict)]
    for row, each in solutions:
        task, verdict = Task(row["question"], row["ground_truth"]), SCORERS["number"].verdict
        assert bool(verdict(task, each["solution"]).passed) == each["is_correct"], each
        prose = re.sub("<<.*?>>", "", each["solution"].rpartition("\nA:")[0])  # less the calculator's notes
        unmarked[each["is_correct"], verdict(task, prose).passed] += 1
    print(unmarked)
    assert unmarked[False, True] + unmarked[True, False] <= unmarked.total() / 100
