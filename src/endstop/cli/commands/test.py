"""`endstop test` and `endstop schema`: help with writing a policy."""

import sys
from importlib.resources import files
from typing import Annotated

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.terminal import out, plain, print_json
from endstop.core.codec import dumps
from endstop.core.errors import UsageError
from endstop.policy import load_policy
from endstop.policy.scenarios import Result, run_tests


@app.command("test")
def run_policy_tests(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="The policy file.")], as_json: AsJson = False
) -> None:
    """Run the scenarios under a policy's `tests`. Exits with 1 if one fails."""
    loaded = load_policy(policy)
    if not (results := list(run_tests(loaded))):
        raise UsageError(f"{policy} has no `tests`. Add one, as in `tests: {{pays: {{steps: [{{call: pay}}]}}}}`.")
    failed = sum(bool(result.problem) for result in results)
    if as_json:
        tests = [result._asdict() | {"rules": [rule._asdict() for rule in result.rules]} for result in results]
        print_json({"policy": loaded.name, "passed": len(results) - failed, "failed": failed, "tests": tests})
    else:
        for result in results:
            _show(result, loaded.path)
        out.print(plain(f"{len(results) - failed} passed, {failed} failed.", "bold"))
    raise typer.Exit(1 if failed else 0)


def _show(result: Result, path: str) -> None:
    verdict = plain("failed ", "bold red") if result.problem else plain("passed ", "bold green")
    out.print(verdict + plain(result.name, "bold"), soft_wrap=True)
    if result.problem:
        out.print(plain(f"       {path}:{result.line}: {result.problem}"), soft_wrap=True)
    for rule in result.rules:
        out.print(plain(f"       {rule.rule} {rule.verdict}: {rule.text}", "dim"), soft_wrap=True)
        for source, value in rule.values.items():
            out.print(plain(f"           {source} = {dumps(value)}", "dim"), soft_wrap=True)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a policy file, with which an editor completes and checks one."""
    sys.stdout.write((files("endstop.policy") / "policy.schema.json").read_text("utf-8"))
