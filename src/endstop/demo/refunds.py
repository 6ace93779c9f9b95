"""A refund policy with and without a flaw, and a scripted agent that dies in mid-refund.

Run as a module, this is the process that gets killed.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

from endstop import Agent, Resolve, ToolContext, parse_policy, tool
from endstop.policy import Policy
from endstop.testing import ScriptedModel, call

RUN = "demo"
MEND = "positive: args.amount > 0"


def policy(*, mended: bool) -> Policy:
    source = Path(__file__).with_name("refunds.yaml").read_text()
    return parse_policy(source if mended else source.replace(MEND, ""), path="refunds.yaml")


def payments(folder: Path) -> list[tuple[str, str]]:
    """The bank's own record: each payment's reference and amount."""
    bank = folder / "bank.txt"
    return [(key, amount) for key, amount in map(str.split, bank.read_text().splitlines())] if bank.exists() else []


def refund_agent(folder: Path, *, doomed: bool = False) -> Agent[str]:
    def ask_the_bank(amount: float, context: ToolContext) -> Resolve:
        return Resolve(done=any(key == context.key for key, _ in payments(folder)), result="refunded")

    @tool(reconcile=ask_the_bank)
    def refund(amount: float, context: ToolContext) -> str:
        """Pay money back. The bank does not notice duplicates."""
        with (folder / "bank.txt").open("a") as bank:
            bank.write(f"{context.key} {amount:g}\n")
        if doomed:
            os.kill(os.getpid(), signal.SIGKILL)
        return "refunded"

    model = ScriptedModel(call("refund", amount=300), call("refund", amount=300), "I refunded 300, and may do no more.")
    return Agent(model, tools=[refund], policy=policy(mended=True), journal=folder / "runs.db")


def run_until_killed(folder: Path) -> int:
    """The exit status of a process that dies after the money has left, and before it can record that."""
    return subprocess.run([sys.executable, "-m", __name__, str(folder)], check=False).returncode


if __name__ == "__main__":
    refund_agent(Path(sys.argv[1]), doomed=True).run_sync("Refund 600, in two parts.", run_id=RUN)
