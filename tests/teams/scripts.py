"""Scripted members. Each is a function of what the member is shown, and keeps no state."""

import json
import re
from typing import NamedTuple

from endstop import Agent
from endstop.core.note_graphs import graphs
from endstop.testing import call
from tests.patterns.suite import RUN, World


class View(NamedTuple):
    seen: list  # the team's messages
    results: list  # of this turn's calls
    text: str  # the whole prompt
    tries: int  # its replies in this turn

    def by(self, act):
        return [each for each in self.seen if each["act"] == act]


def script(**roles):
    """Each role is a reply, or a function from its `View` to one. A dict is sent as JSON."""

    def reply(messages):
        named = re.match(r"You are ([\w-]+),", messages[0].text)
        if not named:
            return "restated"
        lines = messages[1].text.splitlines()
        view = View(
            [json.loads(line) for line in lines if line.startswith('{"id"')],
            [each for each in messages if each.role == "tool"],
            "\n".join(each.text for each in messages),
            sum(each.role == "assistant" for each in messages),
        )
        said = roles[named[1]](view) if callable(roles[named[1]]) else roles[named[1]]
        return json.dumps(said) if isinstance(said, dict) else said

    return reply


def send(act, payload="Go.", **more):
    return {"act": act, "payload": payload, **more}


def using(tool, then, **args):
    """Calls the tool once, and then says `then`, whatever came of the call."""
    return lambda view: (then(view) if callable(then) else then) if view.results else call(tool, **args)


def directing(*workers):
    """Assigns each worker in turn, and answers with the last report."""

    def boss(view):
        done = len(view.by("assign"))
        return send(f"assign:{workers[done]}", f"Step {done}.") if done < len(workers) else answer(view)

    return boss


def answer(view):
    return send("answer", view.seen[-1]["payload"])


def picking(payload, **more):
    def pick(view):
        chosen = [each["id"] for each in view.by("propose") if each["payload"] == payload][-1]
        return {"payload": "That one.", "decision": chosen, "evidence": [chosen], **more}

    return pick


class Held:
    """A team's run on scripted members."""

    def __init__(self, team, roles, *, tools=(), run_id=RUN, **options):
        self.world, self.prompts = World(), []
        reply = script(**roles)
        model = self.world.model(lambda messages: self.prompts.append(list(messages)) or reply(messages))
        self.agent = Agent(model, tools=[*self.world.tools, *tools], pattern=team, journal=":memory:", **options)
        self.outcome = self.agent.run_sync("What is 6 times 7?", run_id=run_id)

    @property
    def entries(self):
        return list(self.agent.runs.events(self.outcome.run_id))

    @property
    def nodes(self):
        return list(graphs(self.entries)["conversation"].values())

    @property
    def messages(self):
        return [node.data["message"] for node in self.nodes]

    @property
    def flow(self):
        return [f"{each['role']} {each['act']}" for each in self.messages[1:]]

    def shown(self, role):
        """The text of each prompt that this role got."""
        mine = [prompt for prompt in self.prompts if prompt[0].text.startswith(f"You are {role},")]
        return ["\n".join(each.text for each in prompt) for prompt in mine]
