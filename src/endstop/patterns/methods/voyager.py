"""Voyager (Wang et al., 2023): set a goal, write a function for it, mend it until it works, and keep it as a skill.

The curriculum states each goal's postcondition before any code is written, so the author does not mark its own work.
A function becomes a skill once that condition holds and a critic agrees. The graph `voyager` records every attempt.
"""

import re
from dataclasses import dataclass, replace
from functools import partial

from endstop.core.codec import Json, dumps
from endstop.core.errors import UsageError, suggestion
from endstop.core.messages import assistant
from endstop.core.outcome import Stop, Why
from endstop.kernel.run import Run
from endstop.patterns.graph_notes import unique_id
from endstop.patterns.programs import from_program, program_in, signatures
from endstop.patterns.prompts import BadReply, Prompts, Wording, aside, ask_text, ask_typed, at_least
from endstop.sandbox import Sandbox, Skill, SkillLibrary
from endstop.sandbox.execution import function_name
from endstop.sandbox.skills import Simulation, condition, definition, free_names

PROMPTS = Prompts(
    curriculum="You choose what an agent should learn next. Its aim: {task}\nIts functions:\n{functions}\n"
    "Its skills: {skills}\nDone: {completed}\nToo hard so far: {failed}\nState: {state}\n\n"
    "Reply with JSON. `goal` is one small new step that is within reach. `post` is a Python expression over the "
    "states `before` and `after`, true only if the step was taken, such as after['a']['b'] > before['a']['b']. "
    "Set `finished` to true only if the aim is met.",
    program="Write a Python function with no arguments and a telling name, in a ```python block. Reuse the skills.\n"
    "Functions:\n{functions}\nSkills:\n{skills}\nState: {state}\nGoal: {goal}\nAfterwards this must hold: {post}\n"
    "Those functions and skills are already defined, and only calling them changes the state. "
    "Reply with your one short function, and nothing else.",
    repair="{problem}\nState now: {state}\nWrite the function again, mended.",
    critic="Goal: {goal}\nProgram:\n{code}\nState before: {before}\nState after: {after}\n\n"
    "Reply with JSON. `success` is whether the goal was met, and `critique` says what to mend if not. `description` "
    "says in a sentence what the function does. `pre` is a Python expression over the state `before` that is true "
    "whenever the function can work.",
)

_BLAME = re.compile(r"The skill (\w+) failed")


@dataclass(frozen=True)
class Goal:
    goal: str
    post: str
    finished: bool = False


@dataclass(frozen=True)
class Review:
    success: bool
    description: str = ""
    pre: str = "True"
    critique: str = ""


async def voyager(
    run: Run,
    task: str,
    *,
    library: SkillLibrary,
    observe: str = "look",
    goals: int = 8,
    attempts: int = 4,
    recall: int = 5,
    simulate: Simulation | None = None,
    sandbox: Sandbox | None = None,
    prompts: Wording = None,
) -> Json:
    """Learn skills by setting goals and writing programs for them.

    Gives the goals `completed` and `failed`, the skills `learnt`, and the last `state`.

    `observe` is a tool without arguments that gives the world's state. `simulate(state)` gives the tools of a copy of
    the world; with it, a new version of a skill must pass the tests of the old.
    """
    at_least(1, goals=goals, attempts=attempts, recall=recall)
    if observe not in (names := [spec.name for spec in run.tools]):
        raise UsageError(
            f"`observe` names a tool that gives the state, unlike {observe!r}. {suggestion(observe, names)}"
        )
    learner = _Learner(aside(run), PROMPTS.replaced(prompts), library, sandbox or Sandbox(), observe, simulate)
    await learner.look()
    progress: dict[str, Json] = {"completed": [], "failed": [], "learnt": [], "state": learner.state}
    parents: list[str] = []
    series = await unique_id(run)
    for number in range(goals):
        if (goal := await learner.propose(task, progress)).finished:
            break
        node = {"id": f"{series}.{number}", "parents": parents, "label": goal.goal, "post": goal.post}
        await run.note("voyager", node | {"status": "open"})
        name = await learner.learn(goal, str(node["id"]), attempts, recall)
        await run.note("voyager", {"id": node["id"], "status": "learnt" if name else "failed"})
        ending, parents = "completed" if name else "failed", [str(node["id"])]
        learnt = list(dict.fromkeys(progress["learnt"] + ([name] if name else [])))
        progress = progress | {ending: [*progress[ending], goal.goal], "learnt": learnt, "state": learner.state}
        run.offer(progress)
        await library.change(run, library.prune)
    return progress


@dataclass
class _Learner:
    run: Run
    say: Prompts
    library: SkillLibrary
    sandbox: Sandbox
    observe: str
    simulate: Simulation | None
    state: Json = None

    async def look(self) -> None:
        """Observe the world's state.

        Only at the start and after a program has acted. To look at every step would be to make no progress.
        """
        if not (seen := await self.run.call(self.observe)).ok:
            raise Stop(Why.NO_ANSWER, f"The world cannot be observed. {seen.text}")
        self.state = seen.value

    async def holds(self, expression: str, before: Json, after: Json = None) -> bool:
        """Whether a condition holds.

        A model wrote the expression, so it runs in the sandbox, without tools. One that raises does not hold.
        """
        code = f"import json\nbefore, after = json.loads({dumps([before, after])!r})\nbool({expression})"
        return (await self.sandbox.execute(self.run.scope(tools=[]), code)).value is True

    async def propose(self, task: str, progress: dict[str, Json]) -> Goal:
        known = [skill.name for skill in await self.library.read(self.run, self.library.skills)]
        prompt = self.say("curriculum", task=task, functions=signatures(self.run.tools), skills=known, **progress)
        goal = await ask_typed(self.run, prompt, Goal, check=lambda goal: goal.finished or condition(goal.post))
        return goal if goal.finished else replace(goal, post=condition(goal.post))

    async def learn(self, goal: Goal, node: str, attempts: int, recall: int) -> str:
        """The name of the skill that met the goal, or nothing."""
        run, state = self.run, self.state
        if await self.holds(goal.post, state, state):  # doing nothing would meet it
            return ""
        recalled = await self.library.read(run, self.library.search, goal.goal, k=recall)
        shown = "\n".join(f"# {skill.description} It needs: {skill.pre}\n{skill.code}" for skill in recalled)
        fields = {"functions": signatures(run.tools), "skills": shown or "(none)", "goal": goal.goal, "post": goal.post}
        messages, parent = run.prompt(self.say("program", state=state, **fields)), node
        for number in range(attempts):
            try:
                reply = await ask_text(run, messages)
                result = await self.attempt(goal, reply)
            except BadReply:
                return ""
            problem = result if isinstance(result, str) else ""
            tried = {"id": f"{node}.{number}", "parents": [parent], "label": reply, "problem": problem}
            recalls = [[skill.name, skill.version] for skill in recalled]
            await run.note("voyager", tried | {"status": "failed" if problem else "passed", "recalled": recalls})
            if isinstance(result, Skill):
                await self.library.change(run, self.library.add, result)
                return result.name
            parent = f"{node}.{number}"
            messages += [assistant(reply), from_program(self.say("repair", problem=problem, state=self.state))]
        return ""

    async def attempt(self, goal: Goal, reply: str) -> Skill | str:
        """The skill that the reply makes, or what is wrong with it."""
        run, library, before, observe = self.run, self.library, self.state, function_name(self.observe)
        try:
            name, code = definition(program_in(reply), [function_name(spec.name) for spec in run.tools])
        except ValueError as error:
            return str(error)
        needed = await library.read(run, library.needed, free_names(code))
        if any(skill.name == name for skill in needed):
            return f"A skill that {name} calls would call it in turn. Give the function another name."
        done = await self.sandbox.execute(run, "".join(s.checked(observe) for s in needed) + f"\n{code}\n{name}()")
        if any(result.happened and result.tool != self.observe for result in done.calls):
            await self.look()
        if not done.ok:
            if blamed := _BLAME.findall(done.error.splitlines()[-1])[-1:]:  # the innermost
                await library.change(run, library.report, [s.name for s in needed if s.name in blamed], False)
            return done.text
        if needed:
            await library.change(run, library.report, [skill.name for skill in needed], True)
        if not await self.holds(goal.post, before, self.state):
            return f"{done.text}\nThe program ran, but this is not true: {goal.post}"
        prompt = self.say("critic", goal=goal.goal, code=code, before=before, after=self.state)
        review = await ask_typed(run, prompt, Review, check=lambda review: not review.success or condition(review.pre))
        if not review.success:
            return review.critique or "The goal was not met."
        pre = condition(review.pre) if await self.holds(condition(review.pre), before) else "True"
        return await self.tested(
            Skill(name, review.description or goal.goal, code, pre=pre, post=goal.post, tests=(before,)), needed
        )

    async def tested(self, skill: Skill, needed: list[Skill]) -> Skill | str:
        """A skill, once it is tested.

        With the tests of the version that it replaces, which it must pass if there is a simulation.
        """
        versions = await self.library.read(self.run, self.library.versions, skill.name)
        inherited = [state for old in versions if not old.retired for state in old.tests if state not in skill.tests]
        if not (inherited and self.simulate):
            return skill
        skill = replace(skill, tests=(*inherited, *skill.tests))
        test = partial(skill.failed_test, needed, self.sandbox, self.simulate, function_name(self.observe))
        if error := await self.run.step("skill tests", test):
            return f"It would replace the skill {skill.name}, and fails a test of that. {error}"
        return skill
