"""Self-consistency (Wang et al., 2022): sample several lines of reasoning, and give the answer that most reach."""

from collections.abc import Callable, Hashable
from typing import Any

from endstop.core.codec import Json, as_text, frozen, jsonable, loads
from endstop.core.errors import CodecError
from endstop.core.outcome import Stop, Why
from endstop.kernel.run import Pattern, Run
from endstop.patterns.prompted import chain_of_thought
from endstop.patterns.prompts import DEAD_ENDS, at_least, check_patterns, conclude
from endstop.patterns.sketch import sketch

_STEPS_FOR_A_SAMPLE = 4  # samples begun together share what is left, and with too little each, none would finish


def same_answer(value: Json) -> Hashable:
    """Case, spacing, a closing full stop and the spelling of a number do not split a vote."""
    if not isinstance(value, str):
        return frozen(value)
    text = " ".join(value.casefold().split()).removesuffix(".")
    try:
        return frozen(loads(text))
    except CodecError:
        return text


async def self_consistency(
    run: Run,
    task: str,
    *,
    pattern: Pattern = chain_of_thought,
    samples: int = 5,
    temperature: float = 0.7,
    key: Callable[[Json], Hashable] = same_answer,
) -> Any:
    """Samples can only read. Answers with the same `key` are one, and a tie goes to the earliest sample."""
    at_least(1, samples=samples)
    check_patterns(pattern=pattern)
    seed, reader = int(await run.random() * 2**30), run.scope(read_only=True)
    graph = await sketch(run, "self_consistency")
    answers: dict[int, Json] = {}

    def majority() -> list[int]:
        groups: dict[Hashable, list[int]] = {}
        for number in sorted(answers):
            groups.setdefault(key(answers[number]), []).append(number)
        return max(groups.values(), key=len)

    async def draw(number: int) -> None:
        try:
            answers[number] = jsonable(await pattern(reader.sampled(temperature, seed + number), task))
            run.offer(answers[majority()[0]])
            await graph.add(number, [], as_text(answers[number]), status="voted")
        except Stop as stop:
            if stop.why not in DEAD_ENDS:
                raise
            await graph.add(number, [], stop.detail, status="failed")

    begun = 0
    while begun < samples:
        left = run.remaining.steps
        wave = range(begun, samples)[: None if left is None else max(1, left // _STEPS_FOR_A_SAMPLE)]
        await run.gather(*map(draw, wave))
        begun += len(wave)
    if not answers:
        raise Stop(Why.NO_ANSWER, f"None of the {samples} samples reached an answer.")
    voters = majority()
    best = answers[voters[0]]
    await graph.add("vote", voters, as_text(best), score=len(voters) / samples, status="chosen")
    return await conclude(run, task, best)
