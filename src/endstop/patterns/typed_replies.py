"""The replies that patterns ask for: a verdict, a list and a final answer.

Each is asked for as JSON. A server that enforces no schema may send Markdown, which is read only where it can mean
one thing: a list, or a labelled line such as "**Verdict:** correct". Anything else is asked for again.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, make_dataclass, replace
from functools import lru_cache
from typing import Any, TypeVar

from endstop.core.codec import Json, as_text
from endstop.core.model import Options
from endstop.core.reply_parsing import NoJson, labelled, list_items, plain_text, read_json, retracts, without_emphasis
from endstop.kernel.run import Run
from endstop.patterns.prompts import Prompt, ask_parsed, one_of, read_typed, schema_of

T = TypeVar("T")
Scalar = str | int | float | bool  # what a model may write where text is wanted

ANSWER = r"(?:so,? )?(?:the )?(?:final )?answer(?: is)?"
FINAL_ANSWER = r"(?:so,? )?(?:the )?final answer(?: is)?"
_VERDICT = r"(?:final )?(?:verdict|judge?ment|choice)"


@dataclass(frozen=True)
class Verdict:
    reason: str
    verdict: str


@dataclass(frozen=True)
class FinalAnswer:
    answer: Scalar


async def ask_form(
    run: Run,
    prompt: Prompt,
    kind: type[T],
    from_prose: Callable[[str], T | None],
    options: Options,
    check: Callable[[T, str], None] = lambda value, reply: None,
) -> T:
    """A reply of type `kind`. One with no JSON object goes to `from_prose`, whose `None` has it asked for again.

    So does a `ValueError` from `check`.
    """

    def parse(reply: str) -> T:
        try:
            found = read_json(reply)
        except NoJson:
            found = None
        value = None if isinstance(found, dict) else from_prose(reply)
        check(value := read_typed(reply, kind) if value is None else value, reply)
        return value

    return await ask_parsed(run.scope(quiet=True), prompt, parse, options=replace(options, schema=schema_of(kind)))


async def ask_verdict(run: Run, prompt: Prompt, labels: Iterable[str], options: Options) -> Verdict:
    """One of `labels`, which are in lower case, with the model's reason."""
    known = tuple(labels)

    def from_prose(reply: str) -> Verdict | None:
        first, last = reply.strip().partition("\n")[0], reply.strip().rpartition("\n")[2]
        stated = {_bare(value.partition("\n")[0]) for value in labelled(reply, _VERDICT)}
        stated |= {_bare(last)} & set(known)
        if stated and _bare(first) in known:  # it can contradict, but alone it may be only a "Sure!"
            stated.add(_bare(first))
        return Verdict(reply.strip(), stated.pop()) if len(stated) == 1 and stated <= set(known) else None

    def check(found: Verdict, reply: str) -> None:
        for stated, _, rest in (value.partition("\n") for value in labelled(reply, _VERDICT)):
            if _bare(stated) in set(known) - {found.verdict} or retracts(rest):
                raise ValueError("The reply does not keep to one verdict.")

    found = await ask_form(run, prompt, _verdict(known), from_prose, options, check)
    return Verdict(found.reason, found.verdict)


async def ask_list(run: Run, prompt: Prompt, key: str, options: Options) -> list[str]:
    """The texts that the model gives as `{key: [...]}`, or as one Markdown list."""
    kind = _listing(key)

    def from_prose(reply: str) -> Any:
        try:
            items: Json = read_json(reply, {"type": "array"})
        except NoJson:
            items = None
        if not (isinstance(items, list) and all(isinstance(item, str) for item in items)):
            lines = [line for line in reply.splitlines() if line.strip()]
            items = list_items(reply) or (lines if all(map(stated_answer, lines)) else None)
        return kind(items) if items else None

    found = await ask_form(run, prompt, kind, from_prose, options)
    return [item.strip() for item in getattr(found, key) if item.strip()]


async def ask_final_answer(run: Run, prompt: Prompt, options: Options) -> str:
    """An answer without the words around it. A reply in prose that labels none is the answer, whole."""

    def from_prose(reply: str) -> FinalAnswer:
        return FinalAnswer(stated_answer(reply) or without_emphasis(reply))

    def check(found: FinalAnswer, reply: str) -> None:
        if not (text := answer_text(found.answer)) or text.endswith(":"):
            raise ValueError("The reply holds no answer.")

    return answer_text((await ask_form(run, prompt, FinalAnswer, from_prose, options, check)).answer)


def answer_text(field: Scalar | None) -> str:
    """A field of a reply as text, which is empty if the model left it out or only copied the prompt's placeholder."""
    text = as_text(field).strip()
    return "" if field is None or text in ("null", "...", "…") else text


def stated_answer(text: str, label: str = ANSWER) -> str | None:
    """What follows "Answer:" at the start of a line or a sentence, unless the text gives two that differ."""
    answers = labelled(text, label)
    return answers[-1] if len({answer.partition("\n")[0] for answer in answers}) == 1 else None


def _bare(line: str) -> str:
    return plain_text(line).strip(" #.!\"'").lower()


@lru_cache(maxsize=256)
def _verdict(labels: tuple[str, ...]) -> type[Any]:
    return make_dataclass("Verdict", [("reason", str), ("verdict", one_of(labels))])


@lru_cache
def _listing(key: str) -> type[Any]:
    return make_dataclass(key.title(), [(key, list[str])])
