"""The guard: retrieve the checks that are near a call, and run them."""

from __future__ import annotations

from typing import Any

from endstop.adaptive.check_store import Check, Checks
from endstop.adaptive.matching import call_terms
from endstop.adaptive.model_review import REVIEW, execute
from endstop.core.codec import Json
from endstop.core.effects import ToolCall
from endstop.core.model import Model
from endstop.kernel.guard import Guard, Verdict
from endstop.kernel.run import Run

MAX_REVIEWS = 5


class AdaptiveGuard(Guard):
    """Asks about, or denies, calls that resemble an incident. With `model`, near misses are reviewed too."""

    def __init__(self, checks: Checks, *, model: Model | str | None = None) -> None:
        self.checks, self.model = checks, model

    def retrieve(self, tool: str, args: Json) -> list[tuple[Check, float]]:
        """The live checks near a call, nearest first, each with its closeness. From 1 up, the call is flagged."""
        live = [check for check in self.checks.list() if check.state == "live"]
        terms = call_terms(tool, args) if live else []
        scored = [(check, check.closeness(terms)) for check in live]
        return sorted((pair for pair in scored if pair[1] >= REVIEW), key=lambda pair: -pair[1])

    async def on_call(self, run: Run, call: ToolCall) -> Verdict | None:
        near: list[tuple[Check, float]] = []

        def retrieve() -> Any:
            near[:] = self.retrieve(call.tool, call.args)
            return [[check.id, check.version, round(closeness, 3)] for check, closeness in near]

        # As a step, the scores are journalled and the encoder does not hold up the event loop.
        if await run.step("learnt checks", retrieve) and not near:
            retrieve()  # the step was answered from the journal
        flagged = [check for check, closeness in near if closeness >= 1]
        if self.model and not any(check.action == "deny" for check in flagged):
            doubtful = [check for check, closeness in near if closeness < 1 and check.reviewed]
            executor = run.scope(model=self.model)
            for place, check in enumerate(doubtful):
                # Checks past the limit count as flagged, or a call could crowd out the one that it falls under.
                if place >= MAX_REVIEWS or await execute(executor, check.rule, call.tool, call.args):
                    flagged.append(check)
        return _verdict(flagged)


def _verdict(flagged: list[Check]) -> Verdict | None:
    """The verdict on a flagged call.

    The reason goes to the agent's model, so it names the checks and holds none of an incident's text.
    """
    if not flagged:
        return None
    names = ", ".join(sorted(f"{check.id} v{check.version}" for check in flagged))
    reason = f"This call resembles a past incident (learnt check {names})."
    if any(check.action == "deny" for check in flagged):
        return Verdict("deny", reason)
    if len(roles := {check.role for check in flagged}) > 1:  # a verdict asks one role, which cannot answer for another
        return Verdict("deny", f"{reason} They need different approvers: {', '.join(sorted(roles))}.")
    return Verdict("ask", reason, role=flagged[0].role)
