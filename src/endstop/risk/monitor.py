"""A guard that follows a live run through a saved model, and the form in which that model is saved."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from endstop.core.effects import ToolCall
from endstop.core.errors import PolicyError, UsageError
from endstop.core.files import open_to_read
from endstop.core.outcome import Why, moment
from endstop.gate.calls import CallRecord
from endstop.kernel.guard import Guard, Verdict
from endstop.kernel.run import Run
from endstop.policy import Attempt, Breach, Machine, restore_policy
from endstop.policy.ir import Expr, mentioned
from endstop.risk.abstraction import Abstraction, State
from endstop.risk.language import Language, needs_more_than_calls, reads
from endstop.risk.records import Origin
from endstop.risk.walks import Cursor
from endstop.traces import trace
from endstop.traces.formats.journals import fingerprints
from endstop.traces.replay import ALLOWED, Finding, Replay

if TYPE_CHECKING:
    from endstop.risk.analysis import Analysis
    from endstop.risk.bounds import Bound

FORMAT = 1
MAX_BYTES = 20_000_000

_FOLLOWED_RUNS = 1000


class _Risk(BaseModel):
    state: State
    risk: float = Field(ge=0, le=1)
    upper: float = Field(ge=0, le=1)


class _Origin(BaseModel):
    model: str
    prompt: str
    policy: str


class _Saved(BaseModel):
    """The file of a risk model. `policy` is the policy's text, so that the states mean what they meant."""

    model_config = ConfigDict(extra="forbid")

    endstop_risk: int
    unsafe: str
    holds_for: list[_Origin] = Field(min_length=1)
    runs: int
    features: list[str]
    splits: list[tuple[State, str]]
    start: _Risk
    states: list[_Risk]
    policy: str


def saved_form(analysis: Analysis, bound: Bound) -> str:
    """The JSON that a `RiskMonitor` loads."""
    chain = analysis.chain
    start, *others = (_Risk(state=chain.states[at.number], risk=at.risk, upper=at.upper) for at in analysis.states)
    saved = _Saved(
        endstop_risk=FORMAT,
        unsafe=chain.walker.unsafe.text,
        holds_for=[_Origin(model=it.model, prompt=it.prompt, policy=it.policy) for it in bound.origins],
        runs=bound.runs,
        features=list(chain.abstraction.texts[: chain.abstraction.width]),
        splits=list(chain.abstraction.splits.items()),
        start=start,
        states=others,
        policy=chain.walker.policy.whole_text,
    )
    return json.dumps(saved.model_dump(), indent=1) + "\n"


def _read(path: Path) -> _Saved:
    advice = "Make one with `endstop risk --save`."
    try:
        with open_to_read(path) as file:
            if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise UsageError(f"{path} is larger than a risk model can be, {MAX_BYTES:,} bytes. {advice}")
        document = json.loads(data)
    except OSError as error:
        raise UsageError(f"Cannot read the risk model {path}: {error.strerror}. {advice}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is no risk model, since it is not JSON: {error}. {advice}") from None
    if not isinstance(document, dict) or "endstop_risk" not in document:
        raise UsageError(f"{path} is no risk model, since it has no `endstop_risk` version. {advice}")
    if (version := document["endstop_risk"]) != FORMAT:
        raise UsageError(
            f"{path} has format {version!r:.20}, and this Endstop reads {FORMAT}. Upgrade it, or save again."
        )
    try:
        return _Saved.model_validate(document)
    except ValidationError as error:
        where, said = ".".join(map(str, error.errors()[0]["loc"])), error.errors()[0]["msg"]
        raise UsageError(f"{path} is damaged at {where}: {said}. {advice}") from None


@dataclass
class _Progress:
    """How far a run has been followed. `last` shows whether it is still the same run.

    `is_blind` says that the policy was moved by a result which no guard may see.
    """

    cursor: Cursor
    followed: int = 0
    last: CallRecord | None = None
    is_unsafe: bool = False
    is_blind: bool = False


class RiskMonitor(Guard):
    """Before each call, asks or stops if the run's state has more risk than `threshold` in the saved `model`.

    A run that is unsafe already, or in a state that the model lacks, is past any threshold. So is one with another
    model, prompt or policy than the recorded runs had, unless `any_agent`. With `cautious`, the top of each state's
    range is used.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        threshold: float,
        *,
        action: Literal["ask", "stop"] = "ask",
        role: str = "operator",
        cautious: bool = False,
        any_agent: bool = False,
    ) -> None:
        if action not in ("ask", "stop"):
            raise UsageError(f"A RiskMonitor can 'ask' or 'stop', not {action!r}.")
        if not (isinstance(threshold, int | float) and 0 <= threshold < 1):
            raise UsageError(f"The threshold is {threshold!r}. Give a share from 0 up to 1, such as 0.2 for 20%.")
        self._threshold, self._action, self._role = threshold, action, role
        saved = _read(Path(model))
        try:
            self._language = Language(restore_policy(saved.policy, path=f"{model}, its policy"))
        except PolicyError as error:
            raise UsageError(f"{error} Save the model again.") from None
        self._features = list(map(self._language.feature, [*saved.features, *(text for _, text in saved.splits)]))
        self._unsafe = self._language.condition(saved.unsafe)
        self._policy = self._language.policy
        self._origins = [] if any_agent else [Origin(**each.model_dump()) for each in saved.holds_for]
        terms = (self._unsafe, *self._features)
        if shared := [term.text for term in terms if not reads(term.expr).isdisjoint(self._policy.shared)]:
            raise UsageError(f"A monitor sees one run, so it cannot follow `{shared[0]}`. Save a model without it.")
        tools = [*self._policy.expanded().tools.values(), self._policy.rules_for("*")]
        stated = (it for tool in tools for it in mentioned((*tool.before, *tool.after)) if isinstance(it, Expr))
        if needs_more_than_calls([self._unsafe.expr, *stated]):
            raise UsageError("A monitor sees only calls, so `said` cannot be in a statement or in what is unsafe.")
        self._can_judge = not any(needs_more_than_calls(tool.expressions()) for tool in tools)
        texts = tuple(term.text for term in self._features)
        self._abstraction = Abstraction(texts, len(saved.features), dict(saved.splits))
        self._start = saved.start.upper if cautious else saved.start.risk
        self._risks = {each.state: each.upper if cautious else each.risk for each in saved.states}
        # Only a cache: a run that is not in it is followed again from its first call.
        self._places: dict[str, _Progress] = {}
        self._lock = Lock()

    async def on_call(self, run: Run, call: ToolCall) -> Verdict | None:
        if changed := self._changed(Origin(*fingerprints(run.versions))):
            reason = f"The risks were measured with another {' and '.join(changed)}, so this run's is unknown."
        elif not self._can_judge and fingerprints(run.versions)[2] != self._policy.digest:
            reason = "The saved policy reads more than calls, and this run has another, so its risk is unknown."
        elif (place := self._place(run)).is_blind:
            reason = "A result that the policy reads was withheld, so this run's risk is unknown."
        elif (risk := self._risk(place)) is None:
            reason = "No recorded run was in this state, so its risk is unknown."
        elif risk > self._threshold:
            reason = f"From this state, the risk is {100 * risk:.3g}%, and the limit is {100 * self._threshold:.3g}%."
        else:
            return None
        return Verdict(self._action, reason, role=self._role, why=Why.TOO_RISKY)

    def _changed(self, live: Origin) -> list[str]:
        """How this run differs from the nearest of those recorded. What they did not record cannot differ."""

        def differences(saved: Origin) -> list[str]:
            found = [name for name in ("model", "prompt") if getattr(saved, name) not in ("", getattr(live, name))]
            return found if live.policy in (saved.policy, self._policy.digest) else [*found, "policy"]

        return min(map(differences, self._origins), key=len, default=[])

    def _place(self, run: Run) -> _Progress:
        with self._lock:
            place, calls = self._places.pop(run.id, None), run.calls
        if not place or not 0 < place.followed <= len(calls) or calls[place.followed - 1] is not place.last:
            place = _Progress(Cursor(Replay(Machine(self._policy, run.context)), self._language))
            place.is_unsafe = place.cursor.harm(self._unsafe) is not None
        for record in calls[place.followed :]:
            _follow(place.cursor, record, None if self._can_judge else _gate_ruling(record))
            place.is_unsafe = place.is_unsafe or place.cursor.harm(self._unsafe) is not None
            if record.result and record.result.status == "withheld":
                place.is_blind = place.is_blind or self._policy.rules_for(record.tool).returns is not None
            place.followed, place.last = place.followed + 1, record
        with self._lock:
            self._places[run.id] = place
            if len(self._places) > _FOLLOWED_RUNS:
                del self._places[next(iter(self._places))]
        return place

    def _risk(self, place: _Progress) -> float | None:
        if place.is_unsafe:
            return 1
        if not place.followed:
            return self._start
        return self._risks.get(self._abstraction.state(place.cursor.read(self._features)))


def _gate_ruling(record: CallRecord) -> Finding:
    """What the run's own gate said before the call."""
    rules = [rule for event in record.shadowed if event.decision == "deny" for rule in event.rules]
    rules += record.result.rules if record.result and record.by_policy and not record.admitted else ()
    return Finding("deny", tuple(Breach(rule, "") for rule in rules)) if rules else ALLOWED


def _follow(cursor: Cursor, record: CallRecord, ruled: Finding | None) -> None:
    """Advance the cursor over one finished call of the live run."""
    call, now = trace.RecordedCall(record.tool, record.args, record.id, 0), cursor.frame.now
    if result := record.result:
        call.result = trace.Result(record.tool, result.value, not result.happened, 0, refused=result.status == "denied")
    assert now
    at = moment(record.admitted_at) if record.admitted_at else now
    cursor.advance(call, Attempt(record.tool, record.args, at, record.actor), ruled, is_admitted=bool(record.admitted))
    # A read's result that broke a rule is in the journal, where an assessment judges it. Here only the verdict is left.
    if result and record.by_policy:
        rules = cursor.machine.policy.rules_for(record.tool)
        on_result = {"returns", "after", *(rule.name for rule in rules.ensure)}
        if not on_result.isdisjoint(result.rules):
            cursor.set_facts(last_outcome="breach", denied=True, broken_rules=set(result.rules))
