"""One step at a time: a planner proposes, a ranker picks, a reasoner and an actioner work, and an evaluator decides.

A rejected step gives way to the next candidate, then to new candidates, and then the step before it is taken back.
The executor is the gate. Taking a step back undoes no write: every role is told what was written, and it stays.
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping

from endstop.core.codec import Json
from endstop.core.errors import UsageError, suggestion
from endstop.core.model import DEFAULT_OPTIONS, Model, Options
from endstop.core.outcome import Stop, Why
from endstop.kernel.run import Run
from endstop.patterns.graph_notes import new_graph
from endstop.patterns.methods.deliberate_roles import PROMPTS, ROLES, Attempt, Roles
from endstop.patterns.prompts import BadReply, Wording, at_least, conclude
from endstop.patterns.typed_replies import FINAL_ANSWER, stated_answer


async def deliberate(
    run: Run,
    task: str,
    *,
    models: Mapping[str, Model | str] | None = None,
    candidates: int = 3,
    replans: int = 1,
    depth: int = 8,
    evaluate: Callable[[Run, str, str], str | Awaitable[str]] | None = None,
    options: Options = DEFAULT_OPTIONS,
    prompts: Wording = None,
) -> Json:
    """Solve a task one accepted step at a time.

    `models` is by role. `evaluate(run, step, result)` replaces the evaluator: it gives an objection, or "".
    """
    at_least(1, candidates=candidates, depth=depth)
    at_least(0, replans=replans)
    if role := next((role for role in models or {} if role not in ROLES), None):
        raise UsageError(f"There is no role {role!r}. {suggestion(role, ROLES)}")
    roles = Roles(run, task, models or {}, PROMPTS.replaced(prompts), options, [Attempt(0)])
    graph, path, tried = await new_graph(run, "deliberate"), roles.path, 0
    await graph.add(0, [], task)
    while path:
        here = path[-1]
        if not here.candidates and here.plans <= replans and len(path) <= depth:
            here.plans += 1
            here.candidates = await roles.plan(candidates)
        elif not here.candidates:
            await graph.update(path.pop().id, status="backtracked")
            if path:
                path[-1].rejected[here.step] = "No step after it led anywhere."
        else:
            here.candidates.remove(step := await roles.rank(here.candidates))
            try:
                observed, result = await roles.work(step)
                if final := "" if observed else stated_answer(result, FINAL_ANSWER) or "":
                    run.offer(final)
                verdict = evaluate(run, step, result) if evaluate else roles.assess(step, observed, result)
                objection = await verdict if inspect.isawaitable(verdict) else verdict
                if not isinstance(objection, str | None):
                    raise UsageError(f'`evaluate` gave {objection!r:.80}. Give an objection as text, or "" to accept.')
            except BadReply as bad:
                result, final, objection = "", "", bad.detail
            status = "rejected" if objection else "chosen" if final else "accepted"
            await graph.add(tried := tried + 1, [here.id], step, result=result, status=status, objection=objection)
            if objection:
                here.rejected[step] = objection
            elif final:
                return await conclude(run, task, final)
            else:
                path.append(Attempt(tried, step, result))
        run.offer((path[-1].result or None) if path else None)
    raise Stop(Why.NO_ANSWER, f"Every line of steps was a dead end. {tried} steps were tried.")
