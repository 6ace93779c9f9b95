"""The roles of `deliberate`. Each sees the accepted steps, the dead ends and the writes that were made."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from endstop.core.messages import Call
from endstop.core.model import Model, Options
from endstop.kernel.run import Run
from endstop.patterns.prompts import BadReply, Prompts, ask_choice, ask_text, ask_typed, may_write, signature, working
from endstop.patterns.typed_replies import ask_list

ROLES = ("planner", "ranker", "reasoner", "actioner", "evaluator")

PROMPTS = Prompts(
    state="Task: {task}\nTools: {tools}\nSteps accepted: {steps}\nDead ends here: {rejected}\nAlready done: {writes}",
    plan='{state}\n\nPropose up to {count} alternatives for the next step. Reply as JSON: {"steps": ["..."]}',
    rank='{state}\n\nWhich next step is the most promising?\n{steps}\nReply as JSON: {"choice": "<its number>"}',
    reason="{state}\n\nNext step: {step}\nThink through how to carry it out. Be brief.",
    act=(
        "{state}\n\nNext step: {step}\nReasoning: {reasoning}\n\nCall a tool if this step needs one. If the whole task "
        'is now solved, write "Final answer:" and the answer alone. Otherwise write the result of this step.'
    ),
    observe="{state}\n\nStep: {step}\nObserved: {observed}\n\nSay briefly what this shows.",
    evaluate=(
        "{state}\n\nStep: {step}\nObserved: {observed}\nResult: {result}\n\nIs this result sound, and does it bring "
        'the task closer to a solution? Reply as JSON: {"reason": "...", "sound": true or false}'
    ),
)


@dataclass(frozen=True)
class _Assessment:
    reason: str
    sound: bool


@dataclass
class Attempt:
    """A step that was tried. If it was accepted, the rest is the search for the one after it."""

    id: int
    step: str = ""
    result: str = ""
    plans: int = 0
    candidates: list[str] = field(default_factory=list)
    rejected: dict[str, str] = field(default_factory=dict)


@dataclass
class Roles:
    run: Run
    task: str
    models: Mapping[str, Model | str]
    say: Prompts
    options: Options
    path: list[Attempt]
    writes: dict[str, str] = field(default_factory=dict)

    def _as(self, role: str) -> Run:
        return self.run.scope(model=self.models.get(role))

    def _prompt(self, name: str, **fields: object) -> str:
        tools = {spec.name: spec.description for spec in self.run.tools}
        steps = [{"step": node.step, "result": node.result} for node in self.path[1:]]
        known = {"tools": tools, "steps": steps, "rejected": self.path[-1].rejected, "writes": self.writes}
        return self.say(name, state=self.say("state", task=self.task, **known), **fields)

    async def plan(self, count: int) -> list[str]:
        steps = await ask_list(self._as("planner"), self._prompt("plan", count=count), "steps", self.options)
        return [step for step in dict.fromkeys(steps) if step not in self.path[-1].rejected][:count]

    async def rank(self, steps: list[str]) -> str:
        if len(steps) == 1:
            return steps[0]
        numbered = {str(number): step for number, step in enumerate(steps, 1)}
        prompt = self._prompt("rank", steps=numbered)
        return numbered[await ask_choice(self._as("ranker"), prompt, numbered, options=self.options)]

    async def work(self, step: str) -> tuple[list[str], str]:
        """What the step's calls gave, and its result."""
        reasoning = await ask_text(self._as("reasoner"), self._prompt("reason", step=step), options=self.options)
        prompt = working(self.run, self._prompt("act", step=step, reasoning=reasoning))
        action = await self._as("actioner").ask(prompt, tools=None, options=self.options)
        if action.problem:
            raise BadReply(action.problem)
        if not action.calls:
            return [], action.text.strip()
        observed = [await self._execute(call) for call in action.calls]
        prompt_text = self._prompt("observe", step=step, observed=observed)
        return observed, await ask_text(self._as("reasoner"), prompt_text, options=self.options)

    async def _execute(self, call: Call) -> str:
        written = signature(call)
        if written in self.writes:
            return f"Not run again, since it was done before: {self.writes[written]}"
        result = await self.run.call(call)
        if result.happened and may_write(self.run, call.tool):
            self.writes[written] = result.text
        return result.text

    async def assess(self, step: str, observed: list[str], result: str) -> str:
        prompt = self._prompt("evaluate", step=step, observed=observed, result=result)
        verdict = await ask_typed(self._as("evaluator"), prompt, _Assessment, options=self.options)
        return "" if verdict.sound else verdict.reason or "The evaluator rejected it."
