"""MemGPT (Packer et al., 2023): the context is main memory, and what leaves it is paged out to a store.

As in the paper, the model is interrupted when memory is short, the queue is flushed to half when it is full, and a
recursive summary stands for what left. Beyond it, a policy chooses what leaves, and pages that bear on the newest
message are fetched unasked.
"""

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from endstop.core.messages import CHARS_PER_TOKEN, Message, Text, correction, is_request
from endstop.core.model import Options, Reply
from endstop.core.transcript import Transcript
from endstop.kernel.run import Ask, Pattern, Run
from endstop.memory import Hit, Item, Memory, Retrieval, slots
from endstop.memory.eviction import Eviction, check_eviction, first_to_go
from endstop.memory.items import LAYERS
from endstop.memory.prompt_slots import cleaned
from endstop.memory.search import terms
from endstop.patterns.methods.react import react
from endstop.patterns.methods.working_memory import MIN_TOKENS, Summary
from endstop.patterns.methods.working_memory import PROMPTS as SUMMARY_PROMPTS
from endstop.patterns.prompts import Prompts, Wording, at_least

PRESSURE = 0.7
PROMPTS = Prompts(
    **SUMMARY_PROMPTS.templates,
    pressure="Memory pressure: your context is {percent}% full, and older messages will soon leave it. If you have "
    "the tool `remember`, keep with it what must last. Then go on with the task.",
    paged="Paged back in from those messages:\n{pages}\n\n",
)

_ANY_LAYER = Retrieval(layers=LAYERS)
_PAGE_CHARS = 800


def paging(
    memory: Memory,
    pattern: Pattern = react,
    *,
    tokens: int = 4000,
    eviction: Eviction = "fifo",
    prefetch: int = 2,
    prompts: Wording = None,
) -> Pattern:
    """Holds `pattern`'s prompts to `tokens`. With `memory.tools()`, the model can also search what was paged out."""
    at_least(MIN_TOKENS, tokens=tokens)
    at_least(0, prefetch=prefetch)
    check_eviction(eviction)
    say = PROMPTS.replaced(prompts)

    async def with_paging(run: Run, task: str) -> Any:
        return await pattern(run.viewed(_Pager(run, tokens, say, memory, eviction, prefetch)), task)

    return with_paging


class _Pager(Summary):
    def __init__(self, run: Run, tokens: int, say: Prompts, memory: Memory, eviction: Eviction, prefetch: int) -> None:
        interrupt = correction(say("pressure", percent=100)).tokens
        super().__init__(run, tokens - min(interrupt, tokens // 2), say)  # so that there is always room to interrupt
        self.memory, self.eviction, self.prefetch = memory, eviction, prefetch
        self.warned: set[str] = set()
        self.fetched: list[str] = []

    async def __call__(self, run: Run, messages: Transcript, options: Options, ask: Ask) -> Reply:
        gone = await self.fitted(run, messages)
        hits = await self._matching(run, messages) if gone.places and self.prefetch else []
        is_short = self.size(messages, gone) + self._cost(hits) > self.tokens
        if hits and is_short and self.size(messages, replace(gone, summary="")) > self.tokens // 2:
            gone = await self.flushed(run, messages, gone)
        size, interrupt = self.size(messages, gone), []
        if size > PRESSURE * self.tokens and gone.mark not in self.warned:  # once between two flushes
            self.warned.add(gone.mark)
            interrupt = [correction(self.say("pressure", percent=(percent := 100 * size // self.tokens)))]
            await run.note("working-memory", {"pressure": percent})
        pages = await self._paged_in(run, hits, self.tokens - size)
        return await ask(_ended(self.shown(messages, gone, *pages), interrupt), options)

    def in_order(self, messages: Transcript, pages: list[list[int]]) -> list[list[int]]:
        task = next(message.text for message in reversed(messages) if is_request(message))
        return [pages[int(item.id)] for item in first_to_go(list(_as_items(messages, pages)), self.eviction, task)]

    async def leave(self, run: Run, pages: list[str]) -> None:
        """Page messages out to the store.

        Pages are cut small, so that one can come back without filling the context.
        """
        size = min(_PAGE_CHARS, self.tokens * CHARS_PER_TOKEN // 6)
        parts = [part for page in pages for part in _cut(page, size)]
        ids = [await self.memory.write(run, part, kind="working", source="this conversation") for part in parts]
        await self.memory.evict(run, ids, reason="The context was full.")

    async def _matching(self, run: Run, messages: Transcript) -> list[Hit]:
        """The stored pages that bear on the latest request, or on the latest call."""
        request = next(message for message in reversed(messages) if is_request(message))
        acted = next((message for message in reversed(messages) if message.role == "assistant"), request)
        query = " ".join(map(_said, [request, acted] if acted.calls else [request]))
        return await self.memory.retrieve(run, query, k=self.prefetch, kind="working", retrieval=_ANY_LAYER)

    def _cost(self, hits: list[Hit]) -> int:
        return Message("user", (Text(self.say("paged", pages=slots(hits))),)).tokens

    async def _paged_in(self, run: Run, hits: list[Hit], room: int) -> list[Text]:
        while hits and self._cost(hits) > room:
            hits.pop()
        before, self.fetched = self.fetched, [hit.id for hit in hits]
        if stale := [id for id in before if id not in self.fetched]:
            await self.memory.evict(run, stale, reason="It no longer bears on the conversation.")
        if new := [hit.id for hit in hits if hit.id not in before]:
            await self.memory.page_in(run, new)
        return [Text(self.say("paged", pages=slots(hits)), source="memory", trusted=False)] if hits else []


def _as_items(messages: Transcript, pages: list[list[int]]) -> Iterator[Item]:
    """The pages as items, for choosing what to evict.

    Time is a place in the transcript. A page is used when anyone but a tool says a word that first stood in it.
    """
    later = range(pages[0][0] + 1, len(messages))
    spoken = {at: set(terms(_said(messages[at]))) for at in later if messages[at].role != "tool"}
    met: set[str] = set()
    for number, page in enumerate(pages):
        text = "\n".join(_said(messages[at]) for at in page)
        met |= (own := set(terms(text)) - met)
        uses = [at for at, words in spoken.items() if at > page[-1] and own & words]
        yield Item(id=str(number), text=text, source="", created=page[0], used=max([page[-1], *uses]), uses=len(uses))


def _said(message: Message) -> str:
    return " ".join([message.text, *(str(value) for call in message.calls for value in call.args.values())])


def _cut(text: str, size: int) -> list[str]:
    return [
        part
        for part in map(cleaned, textwrap.wrap(text, size, replace_whitespace=False, break_on_hyphens=False))
        if part
    ]


def _ended(messages: Transcript, interrupt: list[Message]) -> Transcript:
    """Adds the interrupt to the last message.

    As a message of its own, it would pass for the newest exchange, and a window could drop the call before it.
    """
    if not interrupt:
        return messages
    last = replace(messages[-1], parts=(*messages[-1].parts, Text(f"\n\n{interrupt[0].text}", source="memory")))
    return Transcript([*messages[:-1], last])
