"""Belief, desire and intention (Rao and Georgeff, 1995), as a pattern."""

from dataclasses import dataclass

from endstop.core.codec import Json
from endstop.goals.control_loop import ControlLoop
from endstop.goals.settings import BDISettings
from endstop.kernel.run import Run


@dataclass(frozen=True, eq=False)
class BDI(BDISettings):
    """A pattern that pursues goals: it perceives, plans, acts and reconsiders. It holds no state of any run.

    - `perceive(run)` reads the world, and gives `Percept`s, and `Request`s for goals. `evidence` is by fact.
    - `planner(run, goal, beliefs)` gives a `Recipe`. It cannot write, and has `deliberation` to spend on each plan.
    - `filters` must all pass a plan before it is adopted, and `monitors` watch it afterwards.
    - `reconsiderations` is how many more plans a goal may have after its first.
    - `escalate(run, subject, reason)` tells a person of a halt, or of a goal that was given up.
    - `executor` is the actor that the policy sees for a plan's actions.
    - `stop(action, result)` gives the call that ends an action which is still running. A plant needs none.
    - `poll` is the seconds between looks while waiting, and `max_wait` the longest `wait` that a plan may have.
    - `settle`: a plan has failed once its last action is over and the goal's facts have been still for this long.
    """

    async def __call__(self, run: Run, task: str) -> Json:
        return await ControlLoop(self, run).pursue(task)
