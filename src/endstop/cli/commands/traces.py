"""`endstop traces`."""

from endstop.cli.app import AsJson, app
from endstop.cli.terminal import print_json


@app.command(rich_help_panel="Recorded runs")
def traces(files: list[str], as_json: AsJson = False) -> None:
    """List the runs and tool calls in trace files."""
    from endstop.traces import read_traces

    runs = [{"id": t.id, "calls": [{"tool": c.tool, "args": c.args} for c in t.calls]} for t in read_traces(*files)]
    print_json({"runs": runs})
