"""Self-consistency (Wang et al., 2022): sample several lines of reasoning, and give the answer that most reach."""

import re
from collections.abc import Callable, Hashable
from decimal import Decimal
from typing import Any, NamedTuple

from endstop.core.codec import Json, as_text, frozen, jsonable, loads
from endstop.core.errors import CodecError
from endstop.core.outcome import Stop, Why
from endstop.core.reply_parsing import plain_text
from endstop.kernel.run import Pattern, Run
from endstop.patterns.graph_notes import new_graph
from endstop.patterns.methods.prompting import chain_of_thought
from endstop.patterns.prompts import DEAD_ENDS, at_least, check_patterns, conclude
from endstop.patterns.typed_replies import stated_answer

_STEPS_FOR_A_SAMPLE = 4  # samples begun together share what is left, and with too little each, none would finish
_LEAD = re.compile(r"^(?:so,? )?(?:the )?(?:final )?answer is ")
_LATEX = re.compile(r"(?:\$+|\\?[(\[])? ?\\boxed\{(.*)\} ?(?:\$+|\\?[)\]])?")
_QUANTITY = re.compile(r"(-?)([$€£]?) ?((?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)(?: ?(%)| ([^\W\d]+))?")
_UNITS = {"$": "dollar", "€": "euro", "£": "pound", "%": "percent"}
_SCALES = ("hundred", "thousand", "million", "billion", "trillion", "dozen", "k", "m", "bn")


class _Quantity(NamedTuple):
    number: Decimal
    unit: str


def same_answer(value: Json) -> Hashable:
    """The key under which an answer votes. Case, spacing, Markdown and the spelling of a number do not change it."""
    if type(value) in (int, float, Decimal):
        return _Quantity(Decimal(str(value)), "")
    if not isinstance(value, str):
        return frozen(value)
    text = _LEAD.sub("", " ".join(plain_text(stated_answer(value) or value).casefold().split()).removesuffix("."))
    text = boxed[1] if (boxed := _LATEX.fullmatch(text)) else text
    if (found := _QUANTITY.fullmatch(text)) and found[5] not in _SCALES:
        unit = found[2] or found[4] or found[5] or ""
        return _Quantity(Decimal(found[1] + found[3].replace(",", "")), _UNITS.get(unit, unit.removesuffix("s")))
    try:
        return frozen(loads(text))
    except CodecError:
        return text


def _groups(keys: dict[int, Hashable]) -> list[list[int]]:
    """The samples that agree. A bare number agrees with that number in a unit, if the samples give it in only one."""
    in_units = {key for key in keys.values() if isinstance(key, _Quantity) and key.unit}
    groups: dict[Hashable, list[int]] = {}
    for number, key in keys.items():
        alike = [each for each in in_units if key == (each.number, "")]
        groups.setdefault(alike[0] if len(alike) == 1 else key, []).append(number)
    return list(groups.values())


async def self_consistency(
    run: Run,
    task: str,
    *,
    pattern: Pattern = chain_of_thought,
    samples: int = 5,
    temperature: float = 0.7,
    key: Callable[[Json], Hashable] = same_answer,
) -> Any:
    """Sample several answers, and give the commonest.

    Samples can only read. Answers with the same `key` are one, and a tie goes to the earliest sample.
    """
    at_least(1, samples=samples)
    check_patterns(pattern=pattern)
    seed, reader = int(await run.random() * 2**30), run.scope(read_only=True)
    graph = await new_graph(run, "self_consistency")
    answers: dict[int, Json] = {}
    keys: dict[int, Hashable] = {}

    def majority() -> list[int]:
        return max(_groups(dict(sorted(keys.items()))), key=len)

    async def draw(number: int) -> None:
        try:
            answers[number] = jsonable(await pattern(reader.sampled(temperature, seed + number), task))
            keys[number] = key(answers[number])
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
