"""An over-temperature alert from a fleet of vehicles, from diagnosis to derating and ticket.

python -m examples.fleet.app
python -m examples.fleet.app --scenario pump        # new evidence makes it reconsider
python -m examples.fleet.app --scenario conflict    # a safe halt; so are missing and stale
endstop check examples/fleet/policy.yaml
"""

import argparse
import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from endstop import Agent, Budget, EndstopError, Why, events
from endstop.cli import Timeline, print_outcome
from examples.fleet.diagnosis import handbook, triage
from examples.fleet.script import MODEL
from examples.fleet.tools import TOOLS
from examples.fleet.vehicles import SCENARIOS, Fleet

POLICY = Path(__file__).with_name("policy.yaml")
ALERT = json.dumps({"kind": "OVER_TEMP", "subject": "v7", "priority": "high", "source": "battery management"})


def fleet_agent(model, fleet, **options):
    usual = {"pattern": triage(handbook()), "tools": TOOLS, "policy": POLICY, "budget": Budget(steps=20)}
    return Agent(model, name="fleet", deps=fleet, **usual | options)


class Story(Timeline):
    """The timeline, with what becomes of goals and plans, and without the telemetry of every cycle."""

    def __call__(self, event):
        match event:
            case events.Proposed(tool="telemetry"):
                pass
            case events.Returned() if event.result.tool == "telemetry" and event.result.ok:
                pass
            case events.Noted(topic="goals", data={"id": id, "status": status}):
                detail = "" if status == "halted" else event.data.get("detail", "")
                self.show(f"◆ {id} {status}  {detail}".replace("\n", " "), style="magenta")
            case _:
                super().__call__(event)


def main(options):
    fleet, story = Fleet(options.scenario), Story()
    agent = fleet_agent(MODEL if options.model == "script" else options.model, fleet, journal=options.journal)
    outcome = agent.run_sync(options.alert, on_event=story)
    print_outcome(replace(outcome, value=None), story)  # the story has told what the value holds
    fleet.wait(1200)
    for name, vehicle in fleet.vehicles.items():
        trip = f" Its safety layer has parked it: {vehicle.layer.tripped.detail}" if vehicle.layer.tripped else ""
        degrees, limit = vehicle.pack.state["temperature"], vehicle.pack.command["limit"]
        print(f"20 minutes later, {name} is at {degrees:.1f} °C and {limit:.0%} power.{trip}")
    print(f"The audit trail: endstop runs show {outcome.run_id} --journal {shlex.quote(options.journal)}")
    return 0 if outcome.why is Why.DONE else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="script", help="any model's name, or script for the scripted one")
    parser.add_argument("--scenario", choices=SCENARIOS, default=SCENARIOS[0], help="what is wrong with V7")
    parser.add_argument("--alert", default=ALERT, help="an alert in JSON, or an operator's words")
    parser.add_argument("--journal", default=".endstop/fleet.db")
    try:
        sys.exit(main(parser.parse_args()))
    except EndstopError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
