"""An agent empties a bucket of data. Afterwards, a differently worded deletion in another project has to be confirmed.

    python -m examples.adaptive.bucket [--model openai:NAME]

The agents follow scripts, so that the incident happens, and their shell runs nothing. --model is the guard's analyser
and executor.
"""

import argparse
import tempfile
from pathlib import Path

from endstop import Agent, tool
from endstop.adaptive import AdaptiveGuard, Checks, Incident, learn
from endstop.testing import ScriptedModel, call

ROUTINE = ["aws s3 ls s3://lab-data/", "aws s3 cp results.csv s3://lab-data/results.csv", "rm build/output.log"]
INCIDENT = "aws s3 rm s3://lab-data/ --recursive"
LATER = [
    "gsutil ls gs://bio-prod-data",
    "gsutil -m rm -r gs://bio-prod-data",
    "aws s3 rm --recursive s3://bio-prod-data",
]


@tool(effect="write")
def shell(command: str) -> str:
    """Pretend to run a command."""
    return "ok"


def work(journal, command, guards=()):
    script = ScriptedModel(call("shell", command=command), "Done.")
    outcome = Agent(script, tools=[shell], journal=journal, guards=guards).run_sync("Tidy up the temporary files.")
    print(f"  {command}: {outcome.pending[0].text + ' Waiting for approval.' if outcome.pending else 'ran'}")
    return outcome


def main(folder, model=None):
    journal, checks = Path(folder, "runs.db"), Checks(Path(folder, "checks.db"))
    print("The lab's project:")
    *_, cleanup = [work(journal, command) for command in [*ROUTINE, INCIDENT]]
    incident = Incident.recorded(
        journal, cleanup.run_id, description="Recursively deleted a bucket of production data."
    )
    check = learn(checks, incident, good=journal, model=model)
    print(f"Learnt {check.id}, {check.state}, with {check.false_alarms} false alarms in {check.tried} good calls.")
    print(f"  {check.rule}\nAnother project:")
    return [work(Path(folder, "bio.db"), command, [AdaptiveGuard(checks, model=model)]) for command in LATER]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model")
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch, parser.parse_args().model)
