"""Holds final answers, plans and a team's decisions to a rulebook."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, get_args

from endstop.core.codec import Json, as_text, dumps
from endstop.core.effects import Question, ToolCall
from endstop.core.errors import UsageError, suggestion
from endstop.core.model import Model
from endstop.core.outcome import Stop
from endstop.kernel.guard import Guard, Verdict
from endstop.kernel.run import Run
from endstop.proof.claims.result import ClaimResult, ClaimVerdict
from endstop.proof.claims.rulebook import RulebookSource, load_rulebook
from endstop.proof.claims.translation import MAX_TEXT_CHARS, check_settings, check_text
from endstop.proof.claims.verdicts import SECONDS

Response = Literal["pass", "warn", "ask", "deny", "stop"]


class ClaimGuard(Guard):
    """Checks answers and plans against a rulebook.

    Only what is `valid` passes, and a final answer that makes no claim. `on` gives other verdicts other responses.

    - `answers`: check each final answer.
    - `plans`: tools whose calls are checked, as plans, before they run.
    - `facts`: gives values that are known for sure, such as those of `run.context`.
    - `role`: who is asked, where `on` says "ask".

    The other premises are read from what the user has said, what the tools have returned, and a plan's particulars.
    """

    def __init__(
        self,
        rulebook: RulebookSource,
        *,
        answers: bool = True,
        plans: Collection[str] = (),
        facts: Callable[[Run], Mapping[str, object]] | None = None,
        on: Mapping[ClaimVerdict, Response] | None = None,
        role: str = "operator",
        readings: int = 2,
        models: Sequence[Model | str] = (),
        seconds: float = SECONDS,
    ) -> None:
        check_settings(readings, seconds)
        for pair in (on or {}).items():
            for word, known in zip(pair, (get_args(ClaimVerdict), get_args(Response)), strict=True):
                if word not in known:
                    raise UsageError(f"ClaimGuard's `on` cannot hold {word!r}. {suggestion(str(word), known)}")
        if not (facts is None or callable(facts)):
            raise UsageError('ClaimGuard\'s `facts` is a function, such as lambda run: {"age": run.context["age"]}.')
        self.rulebook, self.answers, self.facts = load_rulebook(rulebook), answers, facts
        self.plans = frozenset([plans] if isinstance(plans, str) else plans)
        self.on, self.role = dict(on or {}), role
        self.readings, self.models, self.seconds = (
            readings,
            (models,) if isinstance(models, str) else tuple(models),
            seconds,
        )

    @property
    def name(self) -> str:
        return f"claims:{self.rulebook.name}"

    async def on_call(self, run: Run, call: ToolCall) -> Verdict | None:
        if self.plans:
            run.scope(tools=self.plans)  # refuses a mistyped name, which would leave its tool unguarded
        if call.tool not in self.plans:
            return None
        return await self._judge(run, f"Call {call.tool} with {dumps(call.args)}", plan=True)

    async def on_output(self, run: Run, answer: Json) -> Verdict | None:
        return await self._judge(run, as_text(answer), may_be_silent=True) if self.answers else None

    async def objection(self, run: Run, statement: str, *, plan: bool = False) -> str:
        """For a pattern: what is wrong with a decision or a plan, or "" if it may go ahead."""
        verdict = await self._judge(run, statement, plan=plan)
        if verdict is None or verdict.action == "warn":
            return ""
        if verdict.action == "stop":
            raise Stop(verdict.why, verdict.reason)
        if verdict.action == "ask":
            refusal = await run.review([Question(f"{statement}\n{verdict.reason}", self.role)])
            return refusal and f"{verdict.reason}\n{refusal}"
        return verdict.reason

    async def _judge(
        self, run: Run, statement: str, *, plan: bool = False, may_be_silent: bool = False
    ) -> Verdict | None:
        situation = _situation(run)
        # A part of it might leave out just what contradicts the rest, so the rules and `facts` must then do alone.
        is_long = len(situation) + len(statement) > MAX_TEXT_CHARS
        result = await check_text(
            run,
            self.rulebook,
            statement,
            situation="" if is_long else situation,
            facts=self.facts(run) if self.facts else None,
            plan=plan,
            readings=self.readings,
            models=self.models,
            seconds=self.seconds,
        )
        if is_long and result.verdict == "satisfiable":
            detail = f"It depends on what was said, which is over {MAX_TEXT_CHARS:,} characters by now."
            result = ClaimResult("too_complex", detail=detail)
        if result.verdict == "valid" and not self.rulebook.concludes(result.readings[0].claim):
            result = ClaimResult("no_claim", result.readings)
        passes = result.verdict == "valid" or (may_be_silent and result.verdict == "no_claim")
        response = self.on.get(result.verdict, "pass" if passes else "deny")
        return None if response == "pass" else Verdict(response, str(result), role=self.role)


def _situation(run: Run) -> str:
    """What the user said and the tools returned. Arguments and inner agents' results are left out, as a model's."""
    results = [
        f"{call.tool} returned: {as_text(call.result.value)}"
        for call in run.calls
        if call.result and call.result.ok and not (call.admitted and call.admitted.inline)
    ]
    return "\n".join([*(message.text for message in run.said), *results])
