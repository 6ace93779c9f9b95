"""The wording of the requests to a model, and the planner that is used when none is given."""

from endstop.core.model import ToolSpec
from endstop.goals.beliefs import Beliefs
from endstop.goals.intentions import Recipe
from endstop.goals.manager import Goal
from endstop.kernel.run import Run
from endstop.patterns.prompts import Prompts, aside, ask_typed

PROMPTS = Prompts(
    goals=(
        "Which goals does this request ask for?\n\n{task}\n\nKinds of goal:\n{kinds}\nSubjects: {subjects}\n\n"
        'Reply with JSON, as {"goals": [{"kind": "...", "subject": "..."}]}. Leave out what fits no kind.'
    ),
    plan=(
        "Make a plan for this goal, about {subject}: {goal}\n\nWhat is believed, as data:\n{facts}\n\n"
        "Tools:\n{tools}\n\nWhy earlier plans were given up:\n{setbacks}\n\n"
        'Reply with JSON, as {"reason": "...", "actions": [{"tool": "...", "args": {}, "wait": 0}], "assumes": []}. '
        "In wait, give the seconds that the action needs to take effect. "
        "In assumes, name the facts that must stay as they are, and none that the plan is meant to change."
    ),
)


async def ask_model(say: Prompts, tools: list[ToolSpec], run: Run, goal: Goal, beliefs: Beliefs) -> Recipe:
    prompt = say(
        "plan",
        goal=goal.kind.description,
        subject=goal.subject,
        facts=beliefs.about(goal.subject),
        tools=tools,
        setbacks="\n".join(goal.setbacks) or "There were none.",
    )
    return await ask_typed(aside(run), prompt, Recipe)
