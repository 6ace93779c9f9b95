"""Reflexion (Shinn et al., 2023): try, evaluate, put the failure into words, and try again with that lesson."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from endstop.core.budget import Budget
from endstop.core.codec import as_text, dumps, jsonable
from endstop.core.errors import UsageError
from endstop.core.model import DEFAULT_OPTIONS
from endstop.core.outcome import BudgetExceeded, Stop, Why
from endstop.kernel.run import Pattern, Run
from endstop.patterns.graph_notes import unique_id
from endstop.patterns.methods.react import react
from endstop.patterns.prompts import DEAD_ENDS, BadReply, Prompts, Wording, aside, ask_text, at_least, check_patterns
from endstop.patterns.search.scoring import Scorer, scored_by
from endstop.patterns.typed_replies import ask_verdict

if TYPE_CHECKING:
    from endstop.memory import Memory

_ATTEMPT = "Task: {task}\n\nAn attempt:\n{trajectory}\n\n"
PROMPTS = Prompts(
    retry="{task}\n\nLessons from earlier attempts:\n{lessons}",
    evaluate=_ATTEMPT + "Does it do the task? "
    'Reply as JSON: {"reason": "one short reason", "verdict": "correct" or "incorrect"}',
    reflect=_ATTEMPT + "It failed. {feedback}\nIn two sentences, say why, and what to do differently.",
)
_FAILURES = (*DEAD_ENDS, Why.ROLLED_BACK)
_RESULT_CHARS = 2000
_KEPT_CHARS = 4000  # of a task, and of the end of a trajectory, in memory


@dataclass
class _Trial:
    number: int
    answer: Any = None
    stop: Stop | None = None
    trajectory: str = ""
    wrote: bool = False
    score: float = 0.0
    feedback: str = ""
    stored: list[str] = field(default_factory=list)


async def reflexion(
    run: Run,
    task: str,
    *,
    pattern: Pattern = react,
    evaluate: Scorer[Any] | None = None,
    trials: int = 3,
    enough: float = 1.0,
    window: int = 3,
    trial_budget: Budget | None = None,
    memory: Memory | None = None,
    retry_writes: bool = False,
    prompts: Wording = None,
) -> Any:
    """Runs `pattern` until an answer scores `enough`. Each trial sees the latest `window` lessons.

    A failed trial that made a write is the last, since the next might make it again, unless `retry_writes` is set.
    """
    at_least(1, trials=trials, window=window)
    check_patterns(pattern=pattern)
    if not (isinstance(enough, int | float) and 0 < enough <= 1):
        raise UsageError(f"`enough` is {enough!r}. Give a number above 0, up to 1.")
    say, side = PROMPTS.replaced(prompts), aside(run).scope(quiet=True)
    topic = f"reflexion-{await unique_id(run)}"
    lessons = await _recall(run, memory, task, window) if memory is not None else []
    failed: list[_Trial] = []
    for number in range(1, trials + 1):
        shown = "\n".join(f"- {lesson}" for lesson in lessons[-window:])
        request = say("retry", task=task, lessons=shown) if shown else task
        trial = await _attempt(run.scope(budget=trial_budget).apart(), pattern, request, number)
        _offer_best(run, [*failed, trial])
        if not trial.stop:
            trial.score, trial.feedback = await _evaluate(side, say, evaluate, task, trial)
            _offer_best(run, [*failed, trial])
        await run.note(topic, _node(trial, passed=trial.score >= enough))
        if trial.score >= enough:
            if memory is not None and failed:
                await _remember_repair(run, memory, task, trial, failed)
            if request != task:
                run.keep(run.prompt(task))  # the next turn sees this answer, and none of the failed ones
            return trial.answer
        failed.append(trial)
        last = number == trials or (trial.wrote and not retry_writes)
        if memory is not None or not last:
            with suppress(BadReply):
                lesson = await ask_text(
                    side, say("reflect", task=task, trajectory=trial.trajectory, feedback=trial.feedback)
                )
                lessons.append(lesson)
                await run.note(topic, {"id": str(number), "lesson": lesson})
                if memory is not None:
                    await _remember_lesson(run, memory, task, trial, lesson)
        if last:
            break
    raise _giving_up(failed, trials)


async def _attempt(run: Run, pattern: Pattern, request: str, number: int) -> _Trial:
    trial, before = _Trial(number), len(run.calls)
    try:
        trial.answer = await pattern(run, request)
    except Stop as stop:
        # If it was an enclosing budget that ended, the next effect raises again.
        if not (isinstance(stop, BudgetExceeded) or stop.why in _FAILURES):
            raise
        trial.stop, trial.feedback = stop, f"It ended with no answer. {stop.detail}"
    calls = [(call, call.result) for call in run.calls[before:] if call.result and run.made(call)]
    writes = [call for call, _ in calls if call.wrote]
    undone = {call.proposed.undoes for call in writes}
    trial.wrote = any(not call.proposed.undoes and call.id not in undone for call in writes)
    lines = [f"{result.tool}({dumps(call.args)}) -> {result.text[:_RESULT_CHARS]}" for call, result in calls]
    trial.trajectory = "\n".join([*lines, "No answer." if trial.stop else f"Answer: {_text(trial.answer)}"])
    return trial


async def _evaluate(
    run: Run, say: Prompts, evaluate: Scorer[Any] | None, task: str, trial: _Trial
) -> tuple[float, str]:
    if given := await scored_by(evaluate, run, task, trial.answer):
        return given
    prompt = say("evaluate", task=task, trajectory=trial.trajectory)
    judged = await ask_verdict(run, prompt, ("correct", "incorrect"), DEFAULT_OPTIONS)
    return float(judged.verdict == "correct"), judged.reason


def _offer_best(run: Run, trials: list[_Trial]) -> None:
    """Offer the best trial's answer. Of equals, the later, which had more lessons."""
    if answered := [trial for trial in trials if not trial.stop]:
        run.offer(max(answered, key=lambda trial: (trial.score, trial.number)).answer)


def _giving_up(failed: list[_Trial], trials: int) -> Stop:
    last = failed[-1]
    if last.stop and len(failed) == trials:
        return last.stop
    reason = "It made a write, so it was not tried again." if len(failed) < trials else "No trial is left."
    return Stop(Why.ANSWER_REJECTED, f"Trial {last.number} failed. {reason} {last.feedback}".strip())


def _node(trial: _Trial, *, passed: bool) -> dict[str, object]:
    return {
        "id": str(trial.number),
        "parents": [str(trial.number - 1)] if trial.number > 1 else [],
        "label": "(no answer)" if trial.stop else _text(trial.answer),
        "score": trial.score,
        "status": trial.stop.why.value if trial.stop else "passed" if passed else "failed",
        "feedback": trial.feedback,
    }


def _text(answer: object) -> str:
    return as_text(jsonable(answer))


async def _recall(run: Run, memory: Memory, task: str, count: int) -> list[str]:
    """The stored lessons for a task. The most relevant last, so that it is the last to leave the window."""
    hits = await memory.retrieve(run, task[:_KEPT_CHARS], k=4 * count, kind="episodic")
    advice = [str(hit.meta["advice"]) for hit in hits if hit.meta.get("reflexion") in ("lesson", "repair")]
    return list(dict.fromkeys(advice))[:count][::-1]


async def _store(run: Run, memory: Memory, role: str, task: str, trial: _Trial, text: str, links: list[str]) -> None:
    task, text = task[:_KEPT_CHARS], text[-_KEPT_CHARS:]
    meta = {"reflexion": role, "trial": trial.number} | ({} if role == "failure" else {"advice": text})
    id = await memory.write(run, f"Task: {task}\n{text}", kind="episodic", source="reflexion", meta=meta, links=links)
    trial.stored.append(id)


async def _remember_lesson(run: Run, memory: Memory, task: str, trial: _Trial, lesson: str) -> None:
    await _store(run, memory, "failure", task, trial, f"{trial.trajectory}\nIt failed. {trial.feedback}", [])
    await _store(run, memory, "lesson", task, trial, lesson, list(trial.stored))


async def _remember_repair(run: Run, memory: Memory, task: str, trial: _Trial, failed: list[_Trial]) -> None:
    text = f"{trial.trajectory}\nThat worked, after a failure, for the task {task[:200]!r}."
    await _store(run, memory, "repair", task, trial, text, [id for each in failed for id in each.stored])
