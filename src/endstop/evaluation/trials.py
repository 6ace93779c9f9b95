"""One trial: its conversation, its score, and its label in the journal."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

from endstop.core.codec import dumps, jsonable
from endstop.core.errors import UsageError
from endstop.core.outcome import ANSWERED, Outcome
from endstop.evaluation.answer_scoring import PASSED, ReadyScorer, Scorer, Verdict, auto, expects_number
from endstop.evaluation.auxiliary_models import AuxiliaryModels, NoReply
from endstop.evaluation.call_scoring import faults
from endstop.evaluation.episodes import Episode, episode_of, label
from endstop.evaluation.outcomes import crash_as_outcome, outcome_of
from endstop.evaluation.results import UNFINISHED, Trial
from endstop.evaluation.tasks import Task
from endstop.runtime.agent import Agent

_MATCHES = "Its last answer gives, as its one answer, the same as this, in whatever words: {expected}"


@dataclass(frozen=True)
class TrialRunner:
    """Runs and scores the trials of one agent."""

    agent: Agent[Any]
    models: AuxiliaryModels
    score: Scorer

    async def trial(self, task: Task, name: str, number: int, base: str) -> Trial:
        agent = self.agent
        outcome = await outcome_of(agent, task.text, task.context, base)
        run_id = outcome.run_id
        try:
            while True:
                episode = episode_of(agent.runs.events(run_id))
                if outcome.why not in ANSWERED:
                    verdict = Verdict(False, f"It ended as {outcome.why}. {outcome.detail}".strip())
                elif (message := await self.models.next_message(run_id, task, episode)) is None:
                    verdict = await self._verdict(task, outcome, episode)
                elif task.simulated_user and len(episode.turns) >= task.max_turns:
                    verdict = Verdict(False, f"The user had not finished after {task.max_turns} turns.")
                else:
                    outcome = await crash_as_outcome(agent, run_id, agent.send(run_id, message))
                    continue
                break
        except NoReply as error:
            verdict = Verdict(False if error.is_unfinished else None, str(error))
            outcome = replace(outcome, why=error.outcome.why, detail=str(error)) if error.is_unfinished else outcome
        if outcome.why not in UNFINISHED:
            label(agent.runs.store, run_id, name, verdict.passed)
        facts = outcome.why, jsonable(outcome.value), outcome.detail, outcome.usage
        denials = sum(bool(call.denied_by) for call in episode.calls)
        return Trial(
            name, number, run_id, bool(verdict.passed), *facts, verdict.reason, verdict.passed is None, denials
        )

    async def _verdict(self, task: Task, outcome: Outcome[Any], episode: Episode) -> Verdict:
        """Score a trial. The checks that cost nothing come first."""
        if found := list(faults(task, episode)):
            return Verdict(False, " ".join(found[:5]))
        verdict = await self._answer_verdict(task, outcome, episode)
        if verdict.passed and task.rubric:
            return await self.models.grade(outcome.run_id, task, episode, task.rubric)
        return verdict

    async def _answer_verdict(self, task: Task, outcome: Outcome[Any], episode: Episode) -> Verdict:
        if not isinstance(self.score, ReadyScorer):
            return await _own_verdict(self.score, task, outcome, episode)
        if task.expected is None:
            return PASSED
        verdict = self.score.verdict(task, jsonable(outcome.value))
        may_be_reworded = self.score is auto and isinstance(task.expected, str) and not expects_number(task)
        if self.models.judge and (verdict.passed is None or (may_be_reworded and not verdict.passed)):
            criterion = _MATCHES.format(expected=dumps(jsonable(task.expected)))
            return await self.models.grade(outcome.run_id, task, episode, criterion)
        return verdict


def _takes_episode(score: Scorer) -> bool:
    try:
        return "episode" in inspect.signature(score).parameters
    except ValueError:  # a built-in has no signature
        return False


async def _own_verdict(score: Scorer, task: Task, outcome: Outcome[Any], episode: Episode) -> Verdict:
    kept, more = (
        "The runs are kept: mend it, and evaluate again.",
        {"episode": episode} if _takes_episode(score) else {},
    )
    try:
        passed = await given if inspect.isawaitable(given := score(task, outcome, **more)) else given
    except Exception as error:
        raise UsageError(f"On run {outcome.run_id} the scorer raised {error!r}. {kept}") from error
    if passed not in (True, False):
        raise UsageError(f"On run {outcome.run_id} the scorer gave {passed!r}, not True or False. {kept}")
    return PASSED if passed else Verdict(False, "The scorer failed it.")
