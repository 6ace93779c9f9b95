"""The controller under every search. It samples, scores, prunes, keeps the best so far and watches the budget.

- Tools, and a user's functions, get only `Search.run`, which is read-only.
- Each thought is a node in the journal from the moment it exists.
- What is left of the budget is journalled when it is read, so a resume under a new budget takes the same path.
"""

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from endstop.core.codec import Json, dumps
from endstop.core.errors import UsageError
from endstop.core.messages import Call, Image, Message, Text
from endstop.core.model import Options
from endstop.core.outcome import BudgetExceeded, Stop, Why
from endstop.core.transcript import Transcript
from endstop.kernel.run import Run
from endstop.patterns.graph_notes import unique_id
from endstop.patterns.prompts import TRIES, BadReply, Prompts, aside, ask_text, conclude
from endstop.patterns.search.bandit import A, choose
from endstop.patterns.search.scoring import Scorer, scored_by
from endstop.patterns.search.settings import Control
from endstop.patterns.search.thoughts import Ending, Found, Thought, ranked
from endstop.patterns.typed_replies import Verdict, ask_final_answer, ask_list, ask_verdict

T = TypeVar("T")

VERDICT_FORM = 'Reply as JSON: {"reason": "one short reason", "verdict": one of {labels}}'
ANSWER_FORM = 'Give the final answer to the task, alone. Reply as JSON: {"answer": "..."}'
_TRIES = 2  # a search has other branches to spend its calls on


class Search:
    def __init__(self, run: Run, task: str, say: Prompts, control: Control, scorer: Scorer[Thought] | None) -> None:
        if not isinstance(control, Control):
            raise UsageError(f"`control` is {control!r}. Give a Control, from endstop.patterns.search.")
        if not (scorer is None or callable(scorer)):
            raise UsageError(f"`score` is {scorer!r}. Give a function of the run, the task and a thought.")
        self.task, self.say, self.control, self._scorer = task, say, control, scorer
        self._outer = run
        self.unconfined = aside(run).scope(budget=control.budget)  # for what only names a write, or fills the cache
        self.run = self.unconfined.scope(read_only=True)
        *earlier, request = run.prompt(task)
        self._opening = Transcript([*self.run.prompt("")[:-1], *(each for each in earlier if each.role != "system")])
        self._images = tuple(part for part in request.parts if isinstance(part, Image))
        self.root = Thought("0", "", task)
        self.thoughts: list[Thought] = []
        self.finalists: list[Thought] = []
        self.topic = ""
        self.narrowed = False  # whether `afford` has given less than was wanted
        self._best: Thought | None = None
        self._shown: set[Thought] = set()  # to the user's function
        self._rated = self._judged = 0

    async def drive(self, name: str, explore: Callable[[], Awaitable[Ending]]) -> Json:
        """Run `explore`, and give the best answer that it found."""
        self.topic = f"{name}-{await unique_id(self._outer)}"  # a run may hold many searches
        await self.mark(self.root, parents=[], label=self.task, status="task")
        try:
            ending = await explore()
            if not (self._best and self._best.answer is not None):
                await self._complete_best()
            # Only a call that the budget itself refuses is a place from which a larger one can carry on.
            while ending == "budget" and not await self._checked_answer():
                await self._complete_best()
                if not await self._checked_answer():
                    ending = await explore()
        except BudgetExceeded:
            ending = "budget"
            if not (self.control.budget and self._answer()):
                await self._end(ending, self._best)
                raise
        best = await self._checked_answer()
        await self._end(ending, best or self._best)
        if not best:
            raise Stop(Why.NO_ANSWER, "The search found no answer that passed.")
        await self.mark(best, status="answer", sources=[each.id for each in best.sources])
        found = self._found(best, ending)
        accepted = await conclude(self._outer, self.task, str(found))
        return found if accepted == found else accepted

    async def _checked_answer(self) -> Thought | None:
        """The answer, held to the user's function.

        No answer gets past the user's function, however the search was cut short.
        """
        while (best := self._answer()) and self._scorer and best not in self._shown:
            await self.check(best)
        return best

    async def _complete_best(self) -> None:
        """Turn the most promising work into an answer."""
        base = self._best if self._best and self.viable(self._best) else self.root
        prompt = self.say("answer", task=self.task, steps="\n".join(base.steps) or "(none)")
        for text in await self.replies(ask_final_answer, prompt, 1, base.depth):
            thought = await self.add(text, [base], "answer", answer=text, calls=base.calls)
            if await self.calls_left() >= self.control.judgements:
                await self.rate(thought)

    async def _end(self, ending: Ending, best: Thought | None) -> None:
        if best:
            self._outer.offer(self._found(best, ending))
        await self.mark(self.root, ending=ending, best=best and best.id, quality=best and best.score)

    def _answer(self) -> Thought | None:
        standing = (each for each in self.thoughts if each.answer is not None and not self._refuted(each))
        return max(standing, key=self._merit, default=None)

    def _found(self, thought: Thought, ending: Ending) -> Found:
        found = Found("\n".join(thought.steps) if thought.answer is None else thought.answer)
        found.thought, found.finalists, found.ending, found.topic = thought, tuple(self.finalists), ending, self.topic
        return found

    def prompt(self, text: str) -> Transcript:
        """`text` as the user's message, after the instructions and the earlier turns, and with the task's images."""
        return self._opening + [Message("user", (Text(text), *self._images))]

    def options(self, depth: int) -> Options:
        heat = self.control.temperature
        return Options(temperature=heat(depth) if callable(heat) else heat)

    async def sample(self, text: str, count: int, depth: int) -> list[str]:
        """Up to `count` replies in prose."""
        return await self.replies(partial(ask_text, tries=_TRIES), text, count, depth)

    async def listed(self, text: str, key: str, depth: int) -> list[str]:
        """The items of one list."""
        return [item for items in await self.replies(partial(ask_list, key=key), text, 1, depth) for item in items]

    async def replies(self, ask: Callable[..., Awaitable[T]], text: str, count: int, depth: int) -> list[T]:
        """Up to `count` replies, asked for at once. An unusable one is asked for again, and then left out."""

        async def one() -> T | None:
            with suppress(BadReply):
                return await ask(self.run, self.prompt(text), options=self.options(depth))
            return None

        return [reply for reply in await self.run.gather(*(one() for _ in range(count))) if reply]

    async def judgements(self, text: str, labels: Iterable[str], depth: int) -> list[Verdict]:
        """The model's verdicts. If none can be read, the turn ends, since a score would be a guess."""
        ask = partial(ask_verdict, labels=tuple(labels))
        if not (verdicts := await self.replies(ask, text, self.control.judgements, depth)):
            raise BadReply(f"The model's verdict on a thought could not be read, in {TRIES} tries.")
        return verdicts

    async def add(
        self,
        text: str,
        parents: Sequence[Thought],
        operation: str,
        *,
        answer: str | None = None,
        problem: str | None = None,
        calls: tuple[Call, ...] = (),
    ) -> Thought:
        id, depth = str(len(self.thoughts) + 1), 1 + max(parent.depth for parent in parents)
        thought = Thought(id, text, self.task if problem is None else problem, tuple(parents), depth, answer, calls)
        self.thoughts.append(thought)
        self._consider(thought)
        await self.mark(thought, parents=[each.id for each in parents], label=text, status="open", operation=operation)
        return thought

    async def mark(self, thought: Thought, **facts: object) -> None:
        await self.run.note(self.topic, {"id": thought.id, **facts})

    async def check(self, thought: Thought) -> bool:
        """Score by the user's function, if it has a view."""
        given = await scored_by(self._scorer, self.run, self.task, thought)
        self._shown.add(thought)
        if given:
            thought.checked = True
            await self.settle(thought, *given)
        return given is not None

    async def rate(self, thought: Thought, **fields: object) -> None:
        """Score by the user's function, or else by the mean of the model's judgements."""
        self._rated += 1
        if await self.check(thought):
            return
        self._judged += 1
        labels = self.control.labels
        fields = {
            "steps": "\n".join(thought.steps),
            "thought": thought.text,
            "problem": thought.problem,
            "lessons": "",
            **fields,
        }
        prompt = self.say("value", task=self.task, labels=", ".join(map(dumps, labels)), **fields)
        verdicts = await self.judgements(prompt, labels, thought.depth)
        values = [labels[each.verdict] for each in verdicts]
        # fsum, so that the order of the judgements cannot break a tie.
        await self.settle(thought, math.fsum(values) / len(values), verdicts[values.index(min(values))].reason)

    async def settle(self, thought: Thought, score: float, feedback: str = "") -> None:
        thought.score, thought.feedback = score, feedback
        self._consider(thought)
        status = "verified" if thought.verified else "scored" if self.viable(thought) else "pruned"
        await self.mark(thought, score=score, status=status, feedback=feedback)

    def viable(self, thought: Thought) -> bool:
        return thought.score is None or thought.score >= self.control.prune

    def survivors(self, thoughts: Iterable[Thought]) -> list[Thought]:
        return ranked(list(filter(self.viable, thoughts)))

    def _refuted(self, thought: Thought) -> bool:
        """Whether code has ruled a thought out.

        A model's doubt only lowers an answer's quality, while code can rule it out.
        """
        return thought.checked and not (thought.score and self.viable(thought))

    def suffices(self, thought: Thought) -> bool:
        enough = self.control.enough
        return (
            enough is not None and thought.score is not None and thought.score >= enough and not self._refuted(thought)
        )

    @property
    def solved(self) -> bool:
        best = self._answer()
        return best is not None and self.suffices(best)

    def _merit(self, thought: Thought) -> tuple[float, ...]:
        """The key by which the best thought is chosen.

        An answer beats work in progress, of which the deepest is best. Of equals, the earlier.
        """
        complete, score = thought.answer is not None, thought.score or 0
        standing = not self._refuted(thought), self.viable(thought), complete, thought.score is not None
        return *standing, 0 if complete else thought.depth, score, thought.checked, -int(thought.id)

    def _consider(self, thought: Thought) -> None:
        rivals = self.thoughts if self._best in (None, thought) else [self._best, thought]
        self._best = max(filter(None, rivals), key=self._merit)
        self._outer.offer(self._found(self._best, "searching"))

    def choose(self, arms: Sequence[A]) -> A:
        return choose(arms, self.control.exploration, self.control.floor)

    @property
    def rating_cost(self) -> float:
        """The model calls that it takes to score a thought, going by how many the user's function has passed on."""
        share = self._judged / self._rated if self._rated else float(self._scorer is None)
        return share * self.control.judgements

    async def calls_left(self) -> float:
        """How many more model calls fit. For tokens, cost and time, it is judged by the run's mean so far."""
        left, used = self.run.remaining, self.run.usage
        spent = (left.tokens, used.tokens), (left.cost, used.cost), (left.seconds, used.seconds)
        fits = [int(room * used.steps / taken) for room, taken in spent if room is not None and taken and used.steps]

        async def reading() -> int | None:
            return min(fits if left.steps is None else [*fits, left.steps], default=None)

        calls = await self._outer.step("model calls left", reading)
        return calls if isinstance(calls, int) else math.inf

    async def afford(self, wanted: int, each: float) -> int:
        """How many of `wanted` things fit at `each` calls apiece, with one call kept back for the answer."""
        left = await self.calls_left() - 1
        self.narrowed |= wanted * each > left
        return wanted if wanted * each <= left else max(0, int(left / each))
