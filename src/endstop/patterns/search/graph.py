"""Graph of Thoughts (Besta et al., 2024): solve parts, aggregate them, and refine what scores badly."""

import hashlib
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from dataclasses import dataclass
from functools import partial

from endstop.core.codec import Json, dumps, to_bytes
from endstop.core.effects import MemoryOp
from endstop.core.errors import UsageError
from endstop.kernel.run import Run
from endstop.patterns.prompts import BadReply, Prompts, Wording, at_least
from endstop.patterns.search.bandit import Arm
from endstop.patterns.search.controller import ANSWER_FORM, VERDICT_FORM, Search
from endstop.patterns.search.scoring import Scorer
from endstop.patterns.search.settings import DEFAULT_CONTROL, Control
from endstop.patterns.search.thoughts import Ending, Thought, ranked

_PROBLEM = "Overall task: {task}\n\nProblem to solve now:\n{problem}\n\n"
PROMPTS = Prompts(
    split="Task: {task}\n\nSplit this into at most {parts} parts that can be solved apart. "
    'Put in each all that it needs, and solve none. Reply as JSON: {"parts": ["..."]}',
    generate=_PROBLEM + "Give the solution to this problem alone, briefly.",
    aggregate=_PROBLEM + "Solutions to its parts:\n{thoughts}\n\nCombine them into one solution, and give that alone.",
    refine=_PROBLEM + "An attempt:\n{thought}\n\nFeedback: {feedback}\n\nGive a corrected solution alone.",
    value=_PROBLEM + "Solution:\n{thought}\n\nIs it correct? " + VERDICT_FORM,
    answer="Task: {task}\n\nWork so far:\n{steps}\n\n" + ANSWER_FORM,
)
_CACHE_VERSION = 1

Cache = MutableMapping[str, str]


@dataclass(eq=False)
class _Draft(Arm):
    best: Thought


class Graph:
    """The operations that a `plan` builds its graph from. A thought whose problem is `task` is an answer."""

    def __init__(self, search: Search, cache: Cache | None) -> None:
        self._search, self._cache = search, cache
        self.task, self.run = search.task, search.run

    async def generate(self, problem: str, *, samples: int = 1) -> list[Thought]:
        """New solutions to `problem`."""
        return await self._make("generate", problem, [self._search.root], samples)

    async def aggregate(self, problem: str, thoughts: Sequence[Thought], *, samples: int = 1) -> list[Thought]:
        """Solutions to `problem` that each combine all of `thoughts`."""
        if not thoughts:
            raise UsageError("aggregate needs at least one thought.")
        shown = "\n\n".join(f"{each.problem}\nSolution: {each.text}" for each in thoughts)
        return await self._make("aggregate", problem, thoughts, samples, thoughts=shown)

    async def score(self, thoughts: Sequence[Thought]) -> list[Thought]:
        """The thoughts, scored, best first. One that code verifies is cached under its problem."""
        fresh = [each for each in thoughts if each.score is None]
        await self.run.gather(*map(self._search.rate, fresh))
        if self._cache is not None:
            for problem, text in {each.problem: each.text for each in reversed(fresh) if each.verified}.items():
                key = _fingerprint(problem)
                store = partial(_store, self._cache, key, text)
                await self._search.unconfined.perform(MemoryOp("cache.write", {"key": key}, store, writes=True))
        return ranked(list(thoughts))

    async def refine(self, thoughts: Sequence[Thought], *, attempts: int = 1) -> list[Thought]:
        """The best version of each thought. The bandit shares `attempts` among them, by how much each improves."""
        search = self._search
        await self.score(thoughts)
        drafts = [_Draft(each) for each in thoughts]
        for _ in range(attempts):
            flawed = [each for each in drafts if not search.suffices(each.best)]
            if not flawed:
                break
            draft = search.choose(sorted(flawed, key=lambda each: each.best.score or 0))
            old, gain = draft.best, 0.0
            fields = {"thought": old.text, "feedback": old.feedback or "(none)"}
            for new in await self.score(await self._make("refine", old.problem, [old], 1, **fields)):
                if (gain := (new.score or 0) - (old.score or 0)) > 0:
                    draft.best = new
            draft.reward(max(gain, 0))
        return [each.best for each in drafts]

    async def recall(self, problem: str) -> Thought | None:
        """A cached solution, which stands for the whole subgraph that made it. It must pass the check again."""
        if self._cache is None:
            return None
        key = _fingerprint(problem)
        text = await self.run.perform(MemoryOp("cache.read", {"key": key}, partial(_load, self._cache, key)))
        if not isinstance(text, str):
            return None
        thought = await self._add("cached", problem, [self._search.root], text)
        if not await self._search.check(thought):
            await self._search.settle(thought, 0, "The cached solution could not be checked.")
        return thought if thought.verified else None

    async def _make(
        self, operation: str, problem: str, parents: Sequence[Thought], samples: int, **fields: str
    ) -> list[Thought]:
        at_least(1, samples=samples)
        prompt = self._search.say(operation, task=self.task, problem=problem, **fields)
        texts = await self._search.sample(prompt, samples, max(each.depth for each in parents))
        if not texts and operation != "refine":
            raise BadReply(f"The model gave no usable reply to the prompt {operation!r}.")
        return [await self._add(operation, problem, parents, text) for text in dict.fromkeys(texts)]

    async def _add(self, operation: str, problem: str, parents: Sequence[Thought], text: str) -> Thought:
        answer = text if problem == self.task else None
        return await self._search.add(text, parents, operation, problem=problem, answer=answer)


def _fingerprint(problem: str) -> str:
    return f"v{_CACHE_VERSION}:{hashlib.sha256(to_bytes(dumps(problem))).hexdigest()}"


async def _load(cache: Cache, key: str, idempotency_key: str) -> str | None:
    return cache.get(key)


async def _store(cache: Cache, key: str, text: str, idempotency_key: str) -> None:
    cache[key] = text


async def graph_of_thoughts(
    run: Run,
    task: str,
    *,
    parts: int = 4,
    samples: int = 2,
    refinements: int = 1,
    split: Callable[[str], list[str]] | None = None,
    plan: Callable[[Graph], Awaitable[object]] | None = None,
    score: Scorer[Thought] | None = None,
    cache: Cache | None = None,
    control: Control = DEFAULT_CONTROL,
    prompts: Wording = None,
) -> Json:
    """Solve a task in parts, and combine them.

    The model, or `split`, divides the task. The parts are solved at once and aggregated in pairs.

    Each solution is the best of `samples`, and there are `refinements` attempts for each to share.
    `plan` replaces all of that with a graph of the user's own.
    """
    at_least(1, parts=parts, samples=samples)
    at_least(0, refinements=refinements)
    if cache is not None and score is None:
        raise UsageError("Only what code has verified is cached. Give a `score` function too, or no `cache`.")
    search = Search(run, task, PROMPTS.replaced(prompts), control, score)
    graph = Graph(search, cache)

    async def explore() -> Ending:
        search.narrowed = False
        if plan:
            await plan(graph)
        elif not await graph.recall(task):
            problems = split(task) if split else await _split(search, parts)
            if not (isinstance(problems, list | tuple) and all(isinstance(each, str) for each in problems)):
                raise UsageError(f"`split` gave {problems!r:.80}. Give a list of problems, each as text.")
            await _solve_whole(search, graph, problems, samples, refinements)
        search.finalists = ranked([each for each in search.thoughts if each.answer is not None])
        if search.narrowed and all(each.checked and not each.verified for each in search.finalists):
            return "budget"
        return "solved" if search.solved else "finished"

    return await search.drive("graph_of_thoughts", explore)


async def _split(search: Search, most: int) -> list[str]:
    """Have the task divided. No more parts than the budget can solve and aggregate, and none of the task left out."""
    most = (await search.afford(2 * most - 1, 1 + search.rating_cost) + 1) // 2
    if most < 2:
        return []
    problems = list(dict.fromkeys(await search.listed(search.say("split", task=search.task, parts=most), "parts", 0)))
    return problems if len(problems) <= most else [*problems[: most - 1], "\n".join(problems[most - 1 :])]


async def _solve_whole(search: Search, graph: Graph, problems: list[str], samples: int, refinements: int) -> None:
    problems = problems if len(problems) > 1 else [search.task]
    rounds = await search.afford(samples + refinements, (2 * len(problems) - 1) * (1 + search.rating_cost))
    samples, refinements = max(1, min(samples, rounds)), max(0, rounds - samples)

    async def solve(group: list[str], problem: str) -> Thought:
        if len(group) == 1:
            return (await graph.score(await graph.generate(problem, samples=samples)))[0]
        halves = await graph.run.gather(part(group[: len(group) // 2]), part(group[len(group) // 2 :]))
        halves = await graph.refine(halves, attempts=2 * refinements)
        return (await graph.score(await graph.aggregate(problem, halves, samples=samples)))[0]

    async def part(group: list[str]) -> Thought:
        problem = "\n".join(group)
        return await graph.recall(problem) or await solve(group, problem)

    await graph.refine([await solve(problems, search.task)], attempts=refinements)
