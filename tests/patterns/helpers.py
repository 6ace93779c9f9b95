"""Small tools for the tests of single patterns."""

import json

from endstop.core.note_graphs import graphs
from tests.patterns.suite import RUN


def by_words(*rules):
    """A model's script: the reply of the first rule whose words are in the last message."""
    return lambda messages: next(reply for words, reply in rules if words in messages[-1].text)


def verdict(label, reason="I checked."):
    return json.dumps({"reason": reason, "verdict": label})


def listening(reply):
    """The script, and the list in which it keeps each prompt."""
    prompts = []
    return lambda messages: prompts.append(messages) or reply(messages), prompts


def nodes(agent, topic):
    return list(graphs(agent.runs.events(RUN))[topic].values())
