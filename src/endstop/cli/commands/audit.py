"""`endstop audit`."""

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.terminal import print_json


@app.command(rich_help_panel="Recorded runs")
def audit(policy: str, files: list[str], context: str = "{}", as_json: AsJson = False) -> None:
    """Say what a policy would have decided about each recorded call."""
    from endstop.core.codec import loads
    from endstop.policy import load_policy
    from endstop.traces import read_traces
    from endstop.traces.audit import audit

    loaded, runs, denied = load_policy(policy), [], False
    for trace in read_traces(*files):
        verdicts = audit(loaded, trace, context=loads(context))
        denied |= any(v.decision == "deny" for v in verdicts)
        calls = [
            {"tool": v.call.tool, "args": v.call.args, "decision": v.decision, "rules": [b.rule for b in v.reasons]}
            for v in verdicts
        ]
        runs.append({"id": trace.id, "calls": calls})
    print_json({"runs": runs})
    raise typer.Exit(int(denied))
