"""Language Agent Tree Search (Zhou et al., 2024): Monte Carlo tree search over actions, with reflection."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from endstop.core.codec import Json
from endstop.core.errors import UsageError
from endstop.core.messages import Message, correction
from endstop.core.model import Reply
from endstop.kernel.run import Run
from endstop.patterns.prompts import Prompts, Wording, at_least, said, signature
from endstop.patterns.search.actions import Actor
from endstop.patterns.search.bandit import Arm
from endstop.patterns.search.controller import ANSWER_FORM, VERDICT_FORM, Search
from endstop.patterns.search.scoring import Scorer
from endstop.patterns.search.settings import DEFAULT_CONTROL, Control
from endstop.patterns.search.thoughts import Ending, Thought, ranked

_ATTEMPT = "Task: {task}\n\nAn attempt, in which -> marks what a tool gave:\n{steps}\n\n"
PROMPTS = Prompts(
    act="{task}{lessons}",
    lessons="\n\nLessons from attempts that failed:\n{lessons}",
    value=_ATTEMPT + "It may be unfinished. Is it right so far, and on the way to an answer?{lessons}\n" + VERDICT_FORM,
    reflect=_ATTEMPT + "It failed. {feedback}\nIn two sentences, say why, and what to do differently.",
    answer=_ATTEMPT + ANSWER_FORM,
)
_LESSONS_SHOWN = 3


async def lats(
    run: Run,
    task: str,
    *,
    rollouts: int = 3,
    depth: int = 4,
    branching: int = 2,
    agreement: float = 0.2,
    simulation: object = None,
    score: Scorer[Thought] | None = None,
    control: Control = DEFAULT_CONTROL,
    prompts: Wording = None,
) -> Json:
    """Search over actions by Monte Carlo tree search.

    A rollout picks a node by UCT, and follows the best of `branching` actions to an answer or to `depth`.

    Its score is backed up, and a failure becomes a lesson for later rollouts. An action's value is its score,
    mixed with the share of samples that chose it, at the weight `agreement`.
    """
    at_least(1, rollouts=rollouts, depth=depth, branching=branching)
    if not (isinstance(agreement, int | float) and 0 <= agreement <= 1):
        raise UsageError(f"`agreement` is {agreement!r}. Give a number from 0 to 1.")
    search = Search(run, task, PROMPTS.replaced(prompts), control, score)
    tree = _Tree(search, Actor(search, simulation), rollouts, depth, branching, agreement)
    return await search.drive("lats", tree.explore)


@dataclass(eq=False)
class _Node(Arm):
    thought: Thought
    messages: tuple[Message, ...] = ()
    children: dict[str, _Node] = field(default_factory=dict)
    closed: bool = False


@dataclass
class _Tree:
    search: Search
    actor: Actor
    rollouts: int
    depth: int
    branching: int
    agreement: float
    lessons: list[str] = field(default_factory=list)

    async def explore(self) -> Ending:
        search, root = self.search, _Node(self.search.root)
        for left in reversed(range(self.rollouts)):
            path = self._select(root)
            start = path[-1]
            funded = await self._roll_out(path)
            search.finalists = ranked([each for each in search.thoughts if each.answer is not None])
            if not funded and not search.solved:
                return "budget"
            end = path[-1]
            await self._back_up(path, (end.thought.score or 0) if end.thought.answer is not None else 0)
            if search.solved:
                return "solved"
            if root.closed:
                return "exhausted"
            if left and end is not start and await search.afford(1, 2 + search.rating_cost):
                await self._reflect(end.thought)
        return "finished"

    def _select(self, root: _Node) -> list[_Node]:
        """The path to the node to expand next.

        A node with no open child is expanded again, in the light of the lessons.
        """
        path = [root]
        while children := [each for each in path[-1].children.values() if not each.closed]:
            path.append(self.search.choose(children))
        return path

    async def _roll_out(self, path: list[_Node]) -> bool:
        """Extend `path` greedily. False if the budget cut it short."""
        search = self.search
        while not (node := path[-1]).closed:
            each = 1 + search.rating_cost
            count = await search.afford(self.branching, each * (self.depth - node.thought.depth))
            if not count and search.thoughts and not await search.afford(1, each):
                return False
            if children := await self._expand(node, max(1, count)):
                winners = [
                    each for each in children if each.thought.answer is not None and search.suffices(each.thought)
                ]
                path.append(max(winners or children, key=lambda child: child.mean))
            else:
                node.closed = True
        return True

    async def _expand(self, node: _Node, count: int) -> list[_Node]:
        """Expand a node, and give the children that are new."""
        search = self.search
        replies = [each for each in await search.run.gather(*(self._ask(node) for _ in range(count))) if each]
        votes = Counter(map(_action, replies))
        fresh = {_action(reply): reply for reply in reversed(replies) if _action(reply) not in node.children}
        actions = [action for action in votes if action in fresh]
        children = await search.run.gather(*(self._child(node, fresh[each], votes[each] / count) for each in actions))
        node.children.update(zip(actions, children, strict=True))
        return children

    async def _ask(self, node: _Node) -> Reply | None:
        search = self.search
        messages = search.prompt(search.say("act", task=search.task, lessons=self._lessons())) + node.messages
        for _ in range(2):
            reply = await search.unconfined.ask(
                messages, tools=self.actor.offered, options=search.options(node.thought.depth)
            )
            if not reply.problem:
                return reply
            messages += [said(reply), correction(f"{reply.problem} Nothing was run. Try again.")]
        return None

    async def _child(self, parent: _Node, reply: Reply, share: float) -> _Node:
        search, answer = self.search, None if reply.calls else reply.text.strip()
        results, calls = await self.actor.act(parent.thought.calls, reply.calls)
        seen = [f"{signature(call)} -> {result.text}" for call, result in zip(reply.calls, results, strict=True)]
        text = "\n".join(filter(None, [reply.text.strip(), *seen]))
        thought = await search.add(text, [parent.thought], "act", answer=answer, calls=calls)
        await search.rate(thought, lessons=self._lessons())
        value = (1 - self.agreement) * (thought.score or 0) + self.agreement * share
        messages = (*parent.messages, reply.message, *(result.message for result in results))
        closed = answer is not None or thought.depth >= self.depth or not search.viable(thought)
        return _Node(thought, messages, closed=closed, pulls=1, total=value)

    async def _back_up(self, path: list[_Node], reward: float) -> None:
        for node in path:
            node.reward(reward)
            await self.search.mark(node.thought, visits=node.pulls, value=node.mean)

    async def _reflect(self, failed: Thought) -> None:
        search = self.search
        prompt = search.say("reflect", task=search.task, steps="\n".join(failed.steps), feedback=failed.feedback)
        for lesson in await search.sample(prompt, 1, failed.depth):
            self.lessons.append(lesson)
            await search.mark(failed, lesson=lesson)

    def _lessons(self) -> str:
        shown = "\n".join(f"- {lesson}" for lesson in self.lessons[-_LESSONS_SHOWN:])
        return self.search.say("lessons", lessons=shown) if shown else ""


def _action(reply: Reply) -> str:
    return " ".join(map(signature, reply.calls)) or reply.text.strip()
