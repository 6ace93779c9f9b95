"""Short ways to load a rule and to step a machine."""

import json
from datetime import UTC, datetime

from endstop.policy import Attempt, Machine
from tests.support import policy

NOW = datetime(2024, 5, 15, 15, tzinfo=UTC)


def attempt(tool, /, **args):
    return Attempt(tool, args, NOW)


def machine(text, **context):
    return Machine(policy(text), context)


def failed(breaches):
    return [breach.rule for breach in breaches]


def state(machine):
    return machine.snapshot({**machine.policy.state, **machine.policy.shared})


def one_rule(rule, **declared):
    """The text of a policy whose tool `t` has these arguments and this one rule."""
    types = {"Point": {"x": "int", "y": "int"}}
    tools = {"t": {"args": declared, "require": {"rule": rule}}}
    return f"types: {json.dumps(types)}\ntools: {json.dumps(tools)}"
