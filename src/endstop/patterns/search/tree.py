"""Tree of Thoughts (Yao et al., 2023): propose next steps, score them, and build on the best."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from endstop.core.codec import Json
from endstop.core.errors import UsageError, suggestion
from endstop.core.reply_parsing import list_items
from endstop.kernel.run import Run
from endstop.patterns.prompts import Prompts, Wording, at_least
from endstop.patterns.search.bandit import Arm
from endstop.patterns.search.controller import ANSWER_FORM, VERDICT_FORM, Search
from endstop.patterns.search.scoring import Scorer
from endstop.patterns.search.settings import DEFAULT_CONTROL, Control
from endstop.patterns.search.thoughts import Ending, Thought
from endstop.patterns.typed_replies import Scalar, answer_text, ask_form, stated_answer

_SO_FAR = "Task: {task}\n\nSteps so far:\n{steps}\n\n"
PROMPTS = Prompts(
    sample=_SO_FAR + "Write the next step alone, briefly, and work it out. {form}",
    propose=_SO_FAR + "List different ways to take the next step, each worked out. {form}",
    value=_SO_FAR + "Do these steps lead to a correct answer? " + VERDICT_FORM,
    vote="Task: {task}\n\n{choices}\n\nWhich choice is best? " + VERDICT_FORM,
    answer=_SO_FAR + ANSWER_FORM,
)
_HOW_TO_END = 'If the steps so far settle the task, write "Answer:" and the answer instead.'
_JSON_FORMS = {
    "sample": 'Reply as JSON: {"step": "...", "final_answer": null, or the answer alone if this step settles the task}',
    "propose": _HOW_TO_END + ' Reply as JSON: {"steps": ["..."]}',
}
_PROSE_FORMS = {"sample": _HOW_TO_END, "propose": f"Write one to a line. {_HOW_TO_END}"}  # for a user's own reader
_USUAL_PROPOSALS, _MOST_PROPOSALS = 10, 1000  # in one reply, when `branching` sets no limit


@dataclass(frozen=True)
class Step:
    step: str
    final_answer: Scalar | None


async def tree_of_thoughts(
    run: Run,
    task: str,
    *,
    order: Literal["breadth", "depth", "bandit"] = "breadth",
    generate: Literal["sample", "propose"] = "sample",
    evaluate: Literal["value", "vote"] = "value",
    depth: int = 3,
    branching: int | None = 3,
    beam: int = 2,
    revise: bool = False,
    score: Scorer[Thought] | None = None,
    steps_in: Callable[[str], list[str]] = list_items,
    answer_in: Callable[[str], str | None] = stated_answer,
    control: Control = DEFAULT_CONTROL,
    prompts: Wording = None,
) -> Json:
    """Search a tree of steps for an answer.

    Each thought gets up to `branching` next steps: one from each reply, or with `propose` all from one reply.

    `breadth` keeps the `beam` best at each depth. `depth` follows the best step and backtracks. `bandit` shares
    `beam` times `depth` expansions among the first steps. With `revise`, an answer is built on like any other step.
    """
    if branching is None and generate != "propose":
        raise UsageError("branching=None takes every step that one reply lists, so it needs generate='propose'.")
    at_least(1, depth=depth, branching=1 if branching is None else branching, beam=beam)
    _one_of("order", order, "breadth", "depth", "bandit")
    _one_of("generate", generate, "sample", "propose")
    _one_of("evaluate", evaluate, "value", "vote")
    search = Search(run, task, PROMPTS.replaced(prompts), control, score)
    tree = _Tree(search, generate, evaluate, depth, branching, beam, revise, steps_in, answer_in)
    explore = {"breadth": tree.by_breadth, "depth": tree.by_depth, "bandit": tree.by_bandit}[order]
    return await search.drive("tree_of_thoughts", explore)


def _one_of(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise UsageError(f"`{name}` is {value!r}. {suggestion(str(value), choices)}")


@dataclass(eq=False)
class _Branch(Arm):
    frontier: list[Thought]


@dataclass
class _Tree:
    search: Search
    generate: str
    evaluate: str
    depth: int
    branching: int | None
    beam: int
    revise: bool
    steps_in: Callable[[str], list[str]]
    answer_in: Callable[[str], str | None]

    async def by_breadth(self) -> Ending:
        search, parents = self.search, [self.search.root]
        for level in range(self.depth):
            width, branching = await self._size(len(parents), self.depth - level)
            if not branching:
                return "budget"
            search.finalists = (await self._grow(parents[:width], branching))[: self.beam]
            for rank, thought in enumerate(search.finalists):
                await search.mark(thought, status="kept", rank=rank)
            if search.solved:
                return "solved"
            if not (parents := self._open(search.finalists)):
                break
        return "finished" if search.finalists else "exhausted"

    async def by_depth(self) -> Ending:
        stack = [self.search.root]
        while stack:
            parent = stack.pop()
            if not (branching := (await self._size(1, self.depth - parent.depth))[1]):
                return "budget"
            stack += reversed(self._open(await self._grow([parent], branching)))
            if self.search.solved:
                return "solved"
        return "exhausted"

    async def by_bandit(self) -> Ending:
        search = self.search
        first = await self._grow([search.root], (await self._size(1, self.depth))[1])
        branches = [_Branch([each], pulls=1, total=each.score or 0) for each in self._open(first)]
        for _ in range(self.beam * self.depth - 1):
            if search.solved or not (branches := [each for each in branches if each.frontier]):
                break
            branch = search.choose(branches)
            parent = max(branch.frontier, key=lambda each: (each.score or 0, each.depth))
            if not (branching := (await self._size(1, self.depth - parent.depth))[1]):
                return "budget"
            children = await self._grow([parent], branching)
            branch.frontier = [each for each in branch.frontier if each is not parent] + self._open(children)
            branch.reward((children[0].score or 0) if children else 0)
        return "solved" if search.solved else "finished" if branches else "exhausted"

    def _open(self, thoughts: list[Thought]) -> list[Thought]:
        return [each for each in thoughts if each.depth < self.depth and (self.revise or each.answer is None)]

    async def _size(self, parents: int, levels: int) -> tuple[int, int]:
        """How many thoughts to expand, and how widely, for the budget to last `levels`. The beam narrows first."""
        search, sampled = self.search, self.generate == "sample"
        voting = self.evaluate == "vote"
        each = sampled + (0 if voting else search.rating_cost)
        fixed = (not sampled) + (search.control.judgements if voting else 0)
        left = await search.calls_left() - 1  # one is kept for the answer
        if left < fixed + each and search.thoughts:
            return 0, 0
        share = left / levels
        width = max(1, int(min(parents, share / (fixed + each * (self.branching or _USUAL_PROPOSALS)))))
        room = (share / width - fixed) / each if each else math.inf
        return width, max(1, int(min(self.branching or _MOST_PROPOSALS, room)))

    async def _grow(self, parents: list[Thought], branching: int) -> list[Thought]:
        """The children that survive, best first."""
        search = self.search
        proposed = await search.run.gather(*(self._propose(parent, branching) for parent in parents))
        children: list[Thought] = []
        distinct: dict[tuple[str, ...], Thought] = {}
        for parent, steps in zip(parents, proposed, strict=True):
            for text, answer in steps:
                children.append(child := await search.add(text, [parent], self.generate, answer=answer))
                if distinct.setdefault(tuple(child.steps), child) is not child:
                    await search.settle(child, 0, "It repeats another thought.")
        if self.evaluate == "vote":
            await self._vote(list(distinct.values()))
        else:
            await search.run.gather(*map(search.rate, distinct.values()))
        return search.survivors(children)

    async def _propose(self, parent: Thought, count: int) -> list[tuple[str, str | None]]:
        """Next steps, each with the answer that it gives, if any."""
        search, steps, depth = self.search, "\n".join(parent.steps) if parent.parents else "(none)", parent.depth
        sampled = self.generate == "sample"
        own_reader = self.answer_in is not stated_answer if sampled else self.steps_in is not list_items
        form = (_PROSE_FORMS if own_reader else _JSON_FORMS)[self.generate]
        prompt = search.say(self.generate, task=search.task, steps=steps, thought=parent.text, form=form)
        if sampled and not own_reader:
            ask = partial(ask_form, kind=Step, from_prose=lambda reply: Step(reply, None))
            return [step for step in map(_with_answer, await search.replies(ask, prompt, count, depth)) if step[0]]
        if sampled:
            texts = await search.sample(prompt, count, depth)
        elif own_reader:
            texts = [step for reply in await search.sample(prompt, 1, depth) for step in self.steps_in(reply)]
        else:
            texts = await search.listed(prompt, "steps", depth)
        return [(text, self.answer_in(text)) for text in texts[:count]]

    async def _vote(self, thoughts: list[Thought]) -> None:
        """Score thoughts by a vote. A thought's score is its share of the votes."""
        search = self.search
        checked = await search.run.gather(*map(search.check, thoughts))
        standing = [thought for thought, done in zip(thoughts, checked, strict=True) if not done]
        if len(standing) < 2:
            return
        choices = "\n\n".join(f"Choice {at}:\n" + "\n".join(each.steps) for at, each in enumerate(standing, 1))
        numbers = [str(at) for at in range(1, len(standing) + 1)]
        prompt = search.say("vote", task=search.task, choices=choices, labels=", ".join(numbers))
        votes = Counter(each.verdict for each in await search.judgements(prompt, numbers, standing[0].depth))
        for number, thought in zip(numbers, standing, strict=True):
            await search.settle(thought, votes[number] / votes.total())


def _with_answer(step: Step) -> tuple[str, str | None]:
    text, answer = step.step.strip(), answer_text(step.final_answer)
    return (f"{text}\nAnswer: {answer}".strip(), answer) if answer else (text, stated_answer(text))
