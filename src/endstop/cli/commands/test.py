"""`endstop test` and `endstop schema`: help with writing a policy."""

import os
import sys
from collections.abc import Iterator
from importlib.resources import files
from typing import Annotated

import typer

from endstop.cli.app import AsJson, app
from endstop.cli.terminal import out, plain, print_json
from endstop.coding.vocabulary import translate, uses_vocabulary
from endstop.coding.workspace import Workspace, policy_files
from endstop.core.codec import dumps
from endstop.core.errors import UsageError
from endstop.policy import Policy, load_policy
from endstop.policy.scenarios import Result, run_tests


@app.command("test")
def run_policy_tests(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="The policy file.")], as_json: AsJson = False
) -> None:
    """Run the scenarios under a policy's `tests`. Exits with 1 if one fails."""
    loaded = load_policy(policy)
    if not (results := list(_run(loaded))):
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


def _run(policy: Policy) -> Iterator[Result]:
    """Run a policy's scenarios.

    A policy for coding agents sees each call as the hook would give it, in a project at the policy's folder.
    """
    if not uses_vocabulary(policy):
        return run_tests(policy)
    workspace = Workspace.around(os.path.dirname(os.path.abspath(policy.path)), files=policy_files(policy))
    return run_tests(
        policy, context=workspace.context(), translate=lambda tool, args: translate(tool, args, "", workspace, policy)
    )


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
