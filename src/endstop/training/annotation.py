"""Toolformer's self-supervision: sample calls, make them, and keep those whose result helps to predict the text.

It is a run like any other, so each call passes the gate. Every stage goes through all the texts before the next
begins, because the embedded model caches one prompt, and the texts of a stage share their demonstrations.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from endstop.core.budget import Budget
from endstop.core.errors import CodecError, UsageError
from endstop.core.messages import Call, Message, assistant, user
from endstop.core.model import Options
from endstop.core.outcome import Why
from endstop.guards import NoProgress
from endstop.kernel.run import Run
from endstop.models.local import LocalModel
from endstop.patterns.methods.toolformer import ARROW, split_call, written
from endstop.policy import Policy
from endstop.runtime.agent import Agent
from endstop.tools.tool import as_tool
from endstop.training.dataset import Annotated, Insertion

Pair = tuple[str, str]  # a prompt, and the text that answers it

_WEIGHTS = [weight / 15 for weight in (5, 4, 3, 2, 1)]  # the paper's max(0, 1 - 0.2 t), normalised
_CALL = re.compile(rf"(\[[\w.-]+\(.*?\)) {ARROW} .*?\] ?", re.DOTALL)
_LONGEST_CALL = 32  # tokens


async def annotate(
    model: LocalModel,
    texts: Iterable[Pair],
    *,
    tools: Iterable[Callable[..., Any]],
    examples: Sequence[Pair],
    policy: Policy | str | PathLike[str] | None = None,
    where: str = r"\S",
    places: int = 5,
    samples: int = 5,
    threshold: float = 1.0,
) -> list[Annotated]:
    """Annotate each of `texts` with the calls that lower its weighted loss by `threshold` or more.

    `examples` are a few texts that already hold calls and results. A call may go before a word that `where` matches. Of
    those words, the `places` at which the model is likeliest to open a call get `samples` tries each.
    """
    offered = [as_tool(given) for given in tools]
    if writes := [given.name for given in offered if given.effect != "read"]:
        raise UsageError(f"Sampled calls are really made, so every tool must be a read, unlike {', '.join(writes)}.")
    if not offered or not examples or not all(_CALL.search(text) for _, text in examples):
        raise UsageError(f"Expected a tool, and examples that each hold a call such as [name(input) {ARROW} result].")
    if min(places, samples) < 1:
        raise UsageError(f"Expected places and samples from 1, found {places} and {samples}.")
    pairs, annotated = list(texts), []

    async def pattern(run: Run, task: str) -> int:
        stages = _Stages(run.scope(read_only=True), model, examples)
        chosen = [await stages.places(pair, where, places) for pair in pairs]
        sampled = [await stages.sample(pair, ats, samples) for pair, ats in zip(pairs, chosen, strict=True)]
        for pair, calls in zip(pairs, sampled, strict=True):
            tried = await stages.weigh(pair, calls)
            best = {one.at: one for one in sorted(tried, key=lambda one: one.gain) if one.gain >= threshold}
            annotated.append(Annotated(*pair, tuple(tried), tuple(best[at] for at in sorted(best))))
        return len(annotated)

    agent = Agent(
        model,
        tools=offered,
        policy=policy,
        pattern=pattern,
        guards=[NoProgress(None)],
        budget=Budget(steps=None),
        journal=":memory:",
    )
    if (outcome := await agent.run("Annotate the texts.")).why is not Why.DONE:
        raise UsageError(f"The annotation stopped as {outcome.why}. {outcome.detail}")
    return annotated


@dataclass(frozen=True)
class _Stages:
    run: Run
    model: LocalModel
    examples: Sequence[Pair]

    async def _score(self, prompt: list[Message], text: str) -> list[float]:
        async def score() -> tuple[float, ...]:
            return await self.model.score(prompt, text)

        return list(await self.run.step("score", score)) if text else []

    async def places(self, pair: Pair, where: str, count: int) -> list[int]:
        """Where the model, shown how the examples were annotated, is likeliest to write `[`."""
        prompt, text = pair
        ats = [word.start() for word in re.finditer(r"(?<![^ ])\S+", text) if re.match(where, word[0])]
        if len(ats) <= count:
            return ats
        messages = []
        for asked, shot in self.examples:
            messages += [user(f"{asked}\n{_CALL.sub('', shot)}"), assistant(shot)]
        messages.append(user(f"{prompt}\n{text}"))
        chances = {at: (await self._score(messages, f"{text[:at]}["))[-1] for at in ats}
        return sorted(sorted(ats, key=lambda at: -chances[at])[:count])

    async def sample(self, pair: Pair, ats: list[int], count: int) -> list[tuple[int, Call]]:
        """Propose calls for the places. The first try at each place is the likeliest call, and the others are drawn."""
        prompt, text = pair
        messages, calls = [], []
        for asked, shot in self.examples:
            for found in _CALL.finditer(shot):
                messages += [user(f"{asked}\n{_CALL.sub('', shot[: found.start()])}..."), assistant(f"{found[1]}]")]
        for at in ats:
            for seed in range(count):
                options = Options(temperature=min(seed, 1), seed=seed, max_tokens=_LONGEST_CALL, stop=("]", ARROW))
                reply = await self.run.ask([*messages, user(f"{prompt}\n{text[:at]}...")], options=options)
                try:
                    call = None if reply.problem else split_call(reply.text, self.run.tools)[1]
                except CodecError:
                    continue
                if call and (at, call) not in calls:
                    calls.append((at, call))
        return calls

    async def weigh(self, pair: Pair, calls: list[tuple[int, Call]]) -> list[Insertion]:
        """Give each call its gain.

        A call's gain is the lesser of the losses without it and without its result, less the loss with both.

        The model has not yet learnt to read a call in mid-text, so the call is put before the text, as in the paper.
        """
        prompt, text = [user(pair[0])], pair[1]
        plain, weighed = await self._score(prompt, text) if calls else [], []
        following = {at: len(plain) - len(await self._score(prompt, text[:at].rstrip(" "))) for at in dict(calls)}
        for at, call in calls:
            if (result := await self.run.call(call)).ok and "]" not in result.text:  # `]` would end the result early
                opened = written(call, self.run.tools)
                helped = await self._score(prompt, f"{opened} {ARROW} {result.text}]\n{text}")
                bare = await self._score(prompt, f"{opened} {ARROW} ]\n{text}")
                with_result, *without = (_loss(scores[-following[at] :]) for scores in (helped, bare, plain))
                weighed.append(Insertion(at, opened, result.text, min(without) - with_result))
        return weighed


def _loss(logprobs: Sequence[float]) -> float:
    return -sum(weight * logprob for weight, logprob in zip(_WEIGHTS, logprobs, strict=False))
