"""Recorded HotpotQA episodes (Shinn et al., 2023) drive the public ReAct and Reflexion.

Thoughts, actions and reflections enter as a model's replies, and observations as tools' results. The outcome is
worked out afresh, from the answer that the pattern gives and from the budget of six steps.
"""

import gzip
import json
import re
import string
from collections import Counter, defaultdict
from functools import partial

import pytest

from endstop import Agent, Budget, Why, tool
from endstop.core.note_graphs import graphs
from endstop.guards import NoProgress
from endstop.patterns import react
from endstop.patterns.methods.reflexion import reflexion
from endstop.testing import FunctionModel, call

STEPS = Budget(steps=6)
STEP = re.compile(
    r"^Thought \d: ?(.*?)\nAction \d: (\w+)\[(.*?)\]\nObservation \d: ?(.*?)\n(?=Thought \d|Correct)", re.M | re.S
)


class Episode:
    def __init__(self, row):
        self.trial, self.outcome, self.question, text = row["trial"], row["outcome"], row["question"], row["text"]
        self.steps = STEP.findall(text)
        self.key = text.rpartition("Correct answer: ")[2]
        self.lessons = re.findall(r"^- (.*)", text.partition("\nThought 1")[0], re.M)


class Player:
    """The model and the tools. A prompt that no assistant has spoken in begins the next episode."""

    def __init__(self, episodes):
        self.episodes, self.at, self.taught, self.observed = episodes, -1, [], []

        def observe(action, text):
            _, logged, argument, observation = self.step
            assert (action, text) == (logged, argument)
            self.observed.append(observation)
            return observation

        @tool(effect="read")
        async def search(text: str) -> str:
            return observe("Search", text)

        @tool(effect="read")
        async def lookup(text: str) -> str:
            return observe("Lookup", text)

        self.tools = [search, lookup]

    async def reply(self, messages):
        if "what to do differently" in messages[-1].text:
            self.taught.append((self.episodes[self.at + 1].lessons or ["(the log has none)"])[-1])
            return self.taught[-1]
        place = sum(message.role == "assistant" for message in messages)
        self.at += not place
        assert all(lesson in messages[0].text for lesson in self.taught[-3:])
        if messages[-1].role == "tool":
            invalid = self.step[3].startswith("Invalid Action")  # the logged agent named a tool that it had not
            assert messages[-1].error if invalid else messages[-1].text == self.step[3]
        self.step = thought, action, argument, _ = self.episodes[self.at].steps[place]
        return argument if action == "Finish" else [thought, call(action.lower(), text=argument)]

    def run(self, pattern, budget):
        # The logged agent had no guard against repeating itself.
        options = {"tools": self.tools, "guards": [NoProgress(None)], "budget": budget, "journal": ":memory:"}
        agent = Agent(FunctionModel(self.reply), pattern=pattern, **options)
        outcome = agent.run_sync(self.episodes[0].question)
        played = [step for each in self.episodes[: self.at + 1] for step in each.steps]
        assert self.observed == [seen for _, action, _, seen in played if action in ("Search", "Lookup")]
        return agent, outcome


def matches(answer, key):
    """HotpotQA's exact match."""

    def words(text):
        bare = text.lower().translate(str.maketrans("", "", string.punctuation))
        return re.sub(r"\b(a|an|the)\b", " ", bare).split()

    return words(answer) == words(key)


def episodes(data, name):
    lines = gzip.decompress((data("hotpotqa") / name).read_bytes()).splitlines()
    return [Episode(json.loads(line)) for line in lines]


@pytest.mark.heavy
def test_react_reaches_each_logged_outcome(data):
    last = 5
    listed = defaultdict(list)
    for episode in episodes(data, "react_base_runs.jsonl.gz"):
        listed[episode.trial, episode.question].append(episode)
    tally = Counter()
    for (trial, _), (episode, *again) in listed.items():
        if trial <= last:
            outcome = Player([episode]).run(react, STEPS)[1]
            assert outcome.why in (Why.DONE, Why.BUDGET_STEPS)
            answered = outcome.why is Why.DONE
            ending = "HALTED" if not answered else "CORRECT" if matches(outcome.value, episode.key) else "INCORRECT"
            # The log files a wrong answer at the sixth step under two headings.
            assert ending == ("INCORRECT" if again else episode.outcome), episode.question
            tally[trial, ending] += 1
    assert tally.total() == 65 * last and [tally[trial + 1, "CORRECT"] for trial in range(last)] == [26] * last


@pytest.mark.heavy
def test_reflexion_reaches_each_logged_outcome_in_each_trial(data):
    by_question = defaultdict(list)
    for episode in episodes(data, "react_reflexion_runs.jsonl.gz"):
        by_question[episode.question].append(episode)
    names, solved_at = {"passed": "CORRECT", "failed": "INCORRECT", "budget_steps": "HALTED"}, []
    for logged in by_question.values():

        def evaluate(run, task, answer, key=logged[0].key):
            return matches(answer, key)

        pattern = partial(reflexion, evaluate=evaluate, trials=5, trial_budget=STEPS)
        agent, outcome = Player(logged).run(pattern, Budget())
        (trials,) = graphs(agent.runs.events(outcome.run_id)).values()
        endings = [names[trial.status] for trial in trials.values()]
        # The log repeats a solved episode in the later trials.
        assert endings + ["CORRECT"] * (5 - len(endings)) == [each.outcome for each in logged], logged[0].question
        assert (outcome.why is Why.DONE) == (logged[-1].outcome == "CORRECT")
        solved_at += [len(endings)] if outcome.why is Why.DONE else []
    assert [sum(at <= trial for at in solved_at) for trial in range(1, 6)] == [27, 34, 37, 39, 40]
