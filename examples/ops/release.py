"""An agent that deploys from a real git repository, in a temporary folder.

    python -m examples.ops.release --model local --version unhealthy

On a terminal you give the two approvals. Without one, the example gives them and says so.
"""

import argparse
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from endstop import Agent, Approve, Budget, Reject, Stop, Why
from endstop.cli import Timeline, print_outcome
from endstop.patterns import correction
from examples.ops.site import TOOLS, VERSIONS, Site

OFFERED = ["newest_commit", "run_tests", "deploy", "delete_log"]
INSTRUCTIONS = "You release a service. Find the newest commit, run its tests, and deploy it if they pass."


async def release(run, task):
    """ReAct, except that a deployment and its health check are one saga, whatever the model would do next."""
    messages = run.prompt(task)
    while True:
        reply = await run.ask(messages, tools=OFFERED)
        if not reply.calls and not reply.problem:
            return reply.text
        messages += [correction(reply.problem) if reply.problem else reply.message]
        for call in reply.calls:
            result = await (deploy_safely(run, call) if call.tool == "deploy" else run.scope(tools=OFFERED).call(call))
            messages += [result.message]


async def deploy_safely(run, call):
    async with run.saga(on_denial=False) as saga:
        result = await saga.call(call)
        if result.happened and (await saga.call("is_healthy")).value is not True:
            raise Stop(Why.ROLLED_BACK, "The new release failed its health check.")
    return result


def ops_agent(model, site, **options):
    return Agent(
        model,
        name="ops",
        instructions=INSTRUCTIONS,
        pattern=release,
        tools=TOOLS,
        policy=Path(__file__).with_name("policy.yaml"),
        budget=Budget(steps=12),
        deps=site,
        journal=site.folder / "runs.db",
        distinct_approvers=True,
        **options,
    )


def freeze_window(*, active):
    start = datetime.now(UTC) + timedelta(days=-1 if active else 7)
    return {"freeze_from": start, "freeze_until": start + timedelta(days=2)}


def ask(pending):
    if pending.kind != "approval":
        return None
    if not sys.stdin.isatty():
        print(f"There is no terminal, so the example approves as the {pending.role}.")
        return Approve(f"the {pending.role}")
    answer = input(f"As the {pending.role}, approve {pending.tool} {pending.prediction or pending.text!r}? [y/N] ")
    return Approve(f"the {pending.role}") if answer.lower().startswith("y") else Reject(f"the {pending.role}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", nargs="?", default="Release the newest commit.")
    parser.add_argument("--model", default="local")
    parser.add_argument("--version", choices=VERSIONS, default="good", help="what the newest commit is like")
    parser.add_argument("--freeze", action="store_true", help="run inside a freeze window")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        site, timeline = Site(folder).create(options.version), Timeline()
        before, agent = site.live, ops_agent(options.model, site, on_pending=ask)
        outcome = agent.run_sync(options.task, context=freeze_window(active=options.freeze), on_event=timeline)
        print_outcome(outcome, timeline)
        print(f"Live before: {before}. Live now: {site.live}.")
