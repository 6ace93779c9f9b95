import gzip
import json
from collections import Counter
from functools import partial

import pytest

from endstop import Budget, UsageError
from endstop.patterns import direct, react, self_consistency, working_memory
from endstop.testing import FunctionModel, call
from tests.patterns.helpers import by_words, nodes
from tests.patterns.suite import Case, Suite, run_embedded

reason = by_words(("step by step", "Six sevens."), ("final answer", '{"answer": 42}'))


class TestSelfConsistency(Suite):
    case = Case(partial(self_consistency, samples=3), reason, "42", offers_after=2)

    @pytest.mark.heavy
    def test_on_the_embedded_model(self):
        run_embedded(partial(self_consistency, samples=2), "What is the capital of France?", tokens=24)


def vote(*answers, **options):
    left = iter(answers)
    pattern = partial(self_consistency, pattern=direct, samples=options.pop("samples", len(answers)))
    return Case(pattern, lambda _: next(left), None).run(**options)[1:]


def test_spellings_of_one_answer_vote_together_and_the_share_is_recorded():
    agent, outcome = vote("7", "7", "42", "42.0", "42.")
    chosen = nodes(agent, "self_consistency")[-1]
    assert (outcome.value, chosen.score, len(chosen.parents)) == ("42", 0.6, 3)


@pytest.mark.parametrize(
    "same",
    [
        ["$1,800", "**$1800**", "1800"],
        ["1800", "The answer is 1,800 dollars.", "$\\boxed{1800}$"],
        ["Canberra", "**Canberra**", "Final answer: canberra."],
    ],
)
def test_three_spellings_of_one_answer_beat_two_of_another(same):
    assert vote("26", "26", *same)[1].value == same[0]


@pytest.mark.parametrize("apart", [["18 cm", "18 km", "18"], ["18", "18 million", "-18"], ["$18", "€18", "1,8"]])
def test_different_amounts_do_not_vote_together(apart):
    assert vote(*apart, "26", "26")[1].value == "26"


def test_the_best_so_far_is_the_majority_so_far():
    assert vote("a", "b", "b", "c", "c", budget=Budget(steps=4))[1].value == "b"


def test_a_sample_with_no_answer_abstains():
    assert vote("", "a", "", "", samples=2)[1].value == "a"
    assert vote(*[""] * 6, samples=2)[1].why == "no_answer"
    with pytest.raises(UsageError, match="samples"):
        vote()


@pytest.mark.parametrize("inner", [react, working_memory(react)])
def test_any_pattern_is_sampled_with_its_own_seed_and_cannot_write(inner):
    asked = []

    class Sampled(FunctionModel):
        async def complete(self, request):
            asked.append((request.options.seed, request.options.temperature, [spec.name for spec in request.tools]))
            return await super().complete(request)

    model = Sampled(lambda messages: call("record", text="x") if len(messages) == 1 else "42")
    world, _, outcome = Case(partial(self_consistency, pattern=inner, samples=3), None, None).run(model=model)
    assert (outcome.value, world.wrote) == ("42", [])
    assert len({seed for seed, _, _ in asked}) == 3 and all(rest == [0.7, ["lookup"]] for _, *rest in asked)


def test_each_answer_is_read_once():
    read = []
    Case(partial(self_consistency, samples=4, key=read.append), reason, None).run()
    assert read == ["42"] * 4


@pytest.mark.heavy
def test_it_picks_the_most_frequent_of_recorded_gsm8k_answers(data):
    with gzip.open(data("gsm8k") / "model_solutions.jsonl.gz") as lines:
        rows = list(map(json.loads, lines))[:25]
    for row in rows:
        answers = [each["solution"].rpartition("A: ")[2] for each in row.values() if isinstance(each, dict)]
        assert vote(*answers)[1].value == Counter(answers).most_common(1)[0][0].strip()
