"""A team adds two-factor login to a service, whose API refuses a bare username with a 400.

    python -m examples.two_factor.app --unguarded
    endstop diagnose .endstop/two_factor/runs.db
    python -m examples.two_factor.app

Run the guarded team twice: the second time, it starts from its lesson.
"""

import argparse
import sys
from pathlib import Path

from endstop import Agent, Budget, EndstopError
from endstop.cli import Timeline, print_outcome
from endstop.guards import NoProgress
from endstop.memory import Memory
from endstop.teams import Fact, Oversight, Role, supervised
from examples.two_factor.script import MODEL
from examples.two_factor.service import TOOLS, Service

TASK = "Add two-factor authentication to the login service, using the internal API. Try it with the user ada."


def team(*, qa_needs=(), **options):
    workers = [
        Role("planner", "You split the task into subtasks."),
        Role("phone", "You integrate the API that sends one-time passwords.", tools=["send_otp"]),
        Role("auth", "You change the login form.", tools=["add_code_field"]),
        Role("qa", "You test the login.", tools=["test_login"], needs=qa_needs),
    ]
    return supervised(Role("supervisor", "You direct the team."), workers, name="two-factor", **options)


def unguarded(model, service, journal, seconds):
    """Everything that would catch the failure is off, including what is on by default."""
    pattern = team(oversight=Oversight(reports=False, same_errors=None, repeats=None), limit=1000, rounds=None)
    budget, guards = Budget(steps=500, seconds=seconds), [NoProgress(None)]
    return Agent(model, pattern=pattern, tools=TOOLS, deps=service, journal=journal, budget=budget, guards=guards)


def guarded(model, service, journal, seconds, memory):
    pattern = team(
        # Guardrail 1: status reports come from the journal, and a repeated error halts for a person.
        # Guardrail 4: what mended a call is kept in the memory, for later runs.
        oversight=Oversight(reports=True, same_errors=2, person="operator", memory=memory),
        # Guardrail 3: qa gets no work until the board holds a code that was really sent.
        board=[
            Fact("otp_delivery", "phone", tool="send_otp"),
            Fact("form", "auth", tool="add_code_field"),
            Fact("login", "qa", tool="test_login", needs=["otp_delivery", "form"]),
        ],
        qa_needs=["otp_delivery", "form"],
    )
    # Guardrail 2: a proved rule refuses the call that has already failed, and says what the API expects.
    policy, budget = Path(__file__).with_name("policy.yaml"), Budget(steps=60, seconds=seconds)
    return Agent(model, pattern=pattern, tools=TOOLS, deps=service, journal=journal, budget=budget, policy=policy)


def open_memory(path):
    """The service is our own. A lesson drawn from any other tool would wait in quarantine for a person."""
    return Memory(path, embedder=None, trusted_tools=[each.name for each in TOOLS])


def main(options):
    options.folder.mkdir(parents=True, exist_ok=True)
    model = MODEL if options.model == "script" else options.model
    seconds = options.seconds or (5 if options.model == "script" else 300)
    with Service() as service:
        given, timeline = (model, service, options.folder / "runs.db", seconds), Timeline()
        agent = unguarded(*given) if options.unguarded else guarded(*given, open_memory(options.folder / "lessons.db"))
        print_outcome(agent.run_sync(TASK, on_event=timeline), timeline)
        print("The service answered:", ", ".join(f"{path} {status}" for path, status in service.log) or "nothing")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="script", help="any model's name, or script for the scripted one")
    parser.add_argument("--unguarded", action="store_true", help="turn the four guardrails off")
    parser.add_argument("--seconds", type=float, help="the deadline: by default 5 for the script, and otherwise 300")
    parser.add_argument("--folder", type=Path, default=Path(".endstop/two_factor"), help="for the journal and lessons")
    try:
        main(parser.parse_args())
    except EndstopError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
