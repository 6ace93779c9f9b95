"""Tool search: of many tools, a model is offered those that match the request, and one with which to find more.

It only picks what a prompt shows. Any tool in scope can still be called, and the gate judges each call as ever.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from endstop.core.codec import Json, loads
from endstop.core.errors import CodecError, UsageError, suggestion
from endstop.core.messages import is_request
from endstop.core.model import ToolSpec
from endstop.core.transcript import Transcript
from endstop.tools.search import ToolIndex

MANY_TOOLS = 100  # past this, search is on by default. OpenAI refuses more than 128.
_RECENT_MESSAGES = 40
_DESCRIBED_CHARS = 200
_QUERY_CHARS = 4000


@dataclass(frozen=True)
class ToolSearch:
    """`offered` tools are picked for a request, and as many for each search. Those named in `always` need no match."""

    offered: int = 10
    always: Collection[str] = ()

    def __post_init__(self) -> None:
        if type(self.offered) is not int or self.offered < 1:
            raise UsageError(f"`offered` is {self.offered!r}. Give a number of tools from 1 up.")
        if isinstance(self.always, str):
            raise UsageError(f"`always` lists tools. Write always=[{self.always!r}].")


class ToolFinder:
    spec = ToolSpec(
        "search_tools",
        "Find more tools. You see only a few of many, so search before you say that something cannot be done. "
        "The tools that it finds can then be called.",
        {
            "type": "object",
            "properties": {"query": {"type": "string", "description": "Keywords for what the tool should do."}},
            "required": ["query"],
        },
    )

    def __init__(self, settings: ToolSearch, specs: Mapping[str, ToolSpec]) -> None:
        self._settings, self._specs = settings, specs
        if self.spec.name in specs:
            raise UsageError(f"Tool search needs the name {self.spec.name!r}. Rename yours, or set tool_search=False.")
        for name in (name for name in settings.always if name not in specs):
            raise UsageError(f"`always` names {name!r}, which is no tool. {suggestion(name, specs)}")

    @cached_property
    def _index(self) -> ToolIndex:
        return ToolIndex(self._specs.values())

    def find(self, query: str, among: Collection[str]) -> Json:
        """The result of a search: each tool that it finds, with the start of its description."""
        return {name: self._specs[name].description[:_DESCRIBED_CHARS] for name in self._best(query, set(among))}

    def offer(self, messages: Transcript, names: Collection[str], needed: str) -> list[ToolSpec]:
        """The tools that the latest request matches, those lately found or used, and the search itself."""
        allowed, count = set(names), self._settings.offered
        if len(allowed) <= count:
            return [self._specs[name] for name in names]
        matched = self._best(messages[messages.request].text, allowed) if messages.request >= 0 else []
        recent = dict.fromkeys(name for name in self._recent(messages) if name in allowed)
        # A reply such as "yes, do that" matches little, and is about what was said before it.
        earlier = (each.text for each in messages[-_RECENT_MESSAGES:][::-1] if is_request(each))
        for text in islice(earlier, 1, 3):
            if len(matched) < count:
                matched = list(dict.fromkeys([*matched, *self._best(text, allowed)]))[:count]
        chosen = {*matched, *islice(recent, 2 * count), *self._settings.always, needed}
        return [*(self._specs[name] for name in names if name in chosen), self.spec]

    def _best(self, query: str, allowed: set[str]) -> list[str]:
        ranked = self._index.search(query[:_QUERY_CHARS])
        return [name for name in ranked if name in allowed][: self._settings.offered]

    def _recent(self, messages: Transcript) -> Iterator[str]:
        """The tools that the last messages call or find, newest first."""
        for message in reversed(messages[-_RECENT_MESSAGES:]):
            yield from (call.tool for call in message.calls)
            if message.role == "tool" and any(getattr(part, "source", "") == self.spec.name for part in message.parts):
                with suppress(CodecError, TypeError):
                    yield from loads(message.text)


def finder_for(setting: ToolSearch | bool | None, specs: Mapping[str, ToolSpec]) -> ToolFinder | None:
    """What `Agent(tool_search=...)` stands for."""
    if not isinstance(setting, ToolSearch | bool | None):
        raise UsageError(f"`tool_search` is True, False or a ToolSearch(offered=...), not {setting!r}.")
    if setting is False or (setting is None and len(specs) <= MANY_TOOLS):
        return None
    return ToolFinder(setting if isinstance(setting, ToolSearch) else ToolSearch(), specs)
