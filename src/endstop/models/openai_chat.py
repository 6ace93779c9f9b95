"""Chat completions, as OpenAI serves them and as Ollama, vLLM, llama.cpp and many hosts imitate them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from endstop.core.codec import Json, dumps, loads
from endstop.core.errors import CodecError
from endstop.core.messages import Image, Message, Reasoning, Text
from endstop.core.model import Model, ModelRequest
from endstop.core.outcome import Usage
from endstop.models.failures import Unusable, failure, refusal, unfinished
from endstop.models.openai_base import OpenAIModel, function, is_reasoning_model, json_format
from endstop.models.remote import count, is_url, proposed, wire_name
from endstop.models.replies import CUT, MAX_CALLS
from endstop.models.schemas import in_words
from endstop.models.sdk import Reader
from endstop.models.transport import joined

_FINISHED = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence", "tool_use")
_CUT = ("length", "max_tokens", "max_output_tokens", "model_length")
_THINKING_FIELDS = ("reasoning_content", "reasoning")
_LONGEST_ID = 40
_INLINE_THINKING = re.compile(r"\s*<think>(.*?)(</think>\s*|\Z)", re.DOTALL)


@dataclass
class _Draft:
    """A tool call, as far as it has come."""

    index: Json
    id: Json = None
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    signature: Json = None  # Gemini's thought signature
    named_again: str = ""  # a name that came after whole arguments: an echo, unless more arguments follow

    @property
    def is_whole(self) -> bool:
        try:
            return bool(self.pieces) and "}" in self.pieces[-1] and isinstance(loads("".join(self.pieces)), dict)
        except CodecError:
            return False

    def is_echoed_by(self, piece: str) -> bool:
        """Whether `piece` holds these arguments again, however it is spaced."""
        try:
            return bool(loads(piece) == loads("".join(self.pieces)))
        except CodecError:
            return False


class _ChatReader(Reader):
    def __init__(self, request: ModelRequest, source: str) -> None:
        super().__init__(request, source)
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._thinking: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._drafts: list[_Draft] = []
        self._reason, self._whole = "", False

    def take_whole(self, body: dict[str, Json]) -> None:
        self._whole = bool(body["choices"])
        self.take_event(body)

    def take_event(self, event: dict[str, Json]) -> None:
        self.model = str(event.get("model") or self.model)
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self.usage = _usage(usage)
        for choice in (event.get("choices") or ())[:1]:
            if choice.get("error"):
                raise failure(choice)
            # Some servers send the whole message so far beside each delta.
            self._take_delta(choice.get("message" if self._whole or "delta" not in choice else "delta") or {})
            self.take_logprobs((choice.get("logprobs") or {}).get("content"))
            if not self._reason or self._reason in _FINISHED:  # a later "stop" does not take back a "length"
                self._reason = str(choice.get("finish_reason") or self._reason).lower()
            if str(choice.get("native_finish_reason")).lower() in _CUT:  # OpenRouter can call a cut reply "tool_calls"
                self._reason = "length"

    def _take_delta(self, delta: dict[str, Json]) -> None:
        content = delta.get("content")
        if isinstance(content, list):  # Mistral sends typed chunks
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        self._text.append(self.piece(content))
        self.show(self._text[-1])
        self._refusal.append(self.piece(delta.get("refusal")))
        for name in _THINKING_FIELDS:
            if isinstance(delta.get(name), str) and delta[name]:
                self._thinking.setdefault(name, []).append(self.piece(delta[name]))
        for detail in delta.get("reasoning_details") or ():
            self._take_detail(detail)
        legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        for fragment in delta.get("tool_calls") or legacy:
            self._take_fragment(fragment)

    def _take_detail(self, detail: dict[str, Json]) -> None:
        """OpenRouter streams a signed block in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if key and not self._whole and all(last.get(same) == detail.get(same) for same in ("type", "index")):
            text = (last.get(key) or "") + (detail.get(key) or "")
            last |= {name: value for name, value in detail.items() if value} | {key: text}
        else:
            self._details.append(detail)

    def _take_fragment(self, fragment: dict[str, Json]) -> None:
        function = fragment.get("function") or {}
        index, id, name = fragment.get("index"), fragment.get("id"), self.piece(function.get("name"))
        arguments = function.get("arguments")
        piece = self.piece(arguments if isinstance(arguments, str | None) else dumps(arguments))
        candidates = [draft for draft in reversed(self._drafts) if index is None or draft.index in (index, None)]
        draft = next((each for each in candidates if id and each.id == id), candidates[0] if candidates else None)
        name = name or (draft.named_again if draft and piece.strip() else "")
        if self._whole or draft is None or self._starts_another(draft, id, name, piece):
            if len(self._drafts) == MAX_CALLS:
                raise Unusable(f"Your reply made more than {MAX_CALLS} calls.")
            self._drafts.append(draft := _Draft(index))
        elif name and name == draft.name and draft.is_whole:
            draft.named_again, piece = name, ""  # some servers end by sending the call again; it must not run twice
        draft.id, draft.signature = draft.id or id, draft.signature or fragment.get("extra_content")
        draft.name += "" if name == draft.name else name
        draft.pieces += [piece] if piece else []

    def _starts_another(self, draft: _Draft, id: Json, name: str, piece: str) -> bool:
        """Servers leave out ids and indexes, reuse them, and repeat or split names, so no one field can tell."""
        if not name or not draft.name:
            return False
        if name != draft.name:
            return not any(wire_name(tool.name).startswith(draft.name + name) for tool in self.request.tools)
        if id and draft.id and id != draft.id:
            return True
        return bool(piece.strip()) and draft.is_whole and not draft.is_echoed_by(piece)

    def finish(self) -> None:
        if said := joined(self._refusal) or ("a content filter stopped it" if self._reason == "content_filter" else ""):
            raise refusal(said)
        if self._reason not in (*_FINISHED, *_CUT) and (self._reason or not self._whole):
            raise unfinished(self._reason)
        thinking: dict[str, Json] = {name: joined(pieces) for name, pieces in self._thinking.items()}
        if data := thinking | ({"reasoning_details": self._details} if self._details else {}):
            self.parts.append(Reasoning(next(iter(thinking.values()), ""), source=self.source, data={"message": data}))
        text = joined(self._text)
        if inline := _INLINE_THINKING.match(text):  # from a server with no parser for its model's thinking
            self.parts.append(Reasoning(inline[1].strip(), source=self.source, data={"inline": inline[0]}))
            text = text[inline.end() :]
        if text:
            self.parts.append(Text(text))
        if self._reason in _CUT:
            raise Unusable(CUT)
        if self._reason == "tool_calls" and not self._drafts:
            raise Unusable("Your reply announced a tool call but held none.")
        calls = [proposed(draft.name, joined(draft.pieces), draft.id) for draft in self._drafts]
        for at, draft in enumerate(self._drafts):
            if draft.signature:
                self.parts.append(
                    Reasoning("", source=self.source, data={"call": at, "extra_content": draft.signature})
                )
        self.parts += calls


def _usage(usage: dict[str, Json]) -> Usage:
    details, prompt = usage.get("prompt_tokens_details") or {}, count(usage.get("prompt_tokens"))
    # Gemini and xAI bill thinking that shows only in the total.
    unlisted = count(usage.get("total_tokens")) - prompt if prompt else 0
    return Usage(
        input_tokens=prompt,
        output_tokens=max(count(usage.get("completion_tokens")), unlisted),
        cache_read_tokens=count(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")),
        cache_write_tokens=count(details.get("cache_write_tokens")),
    )


class OpenAIChat(OpenAIModel):
    """`openai:NAME`: any server that speaks OpenAI's chat completions."""

    provider = "openai"
    _PATH = "/chat/completions"
    _READER = _ChatReader

    def _body(self, request: ModelRequest) -> dict[str, Json]:
        options, messages, schema = request.options, list(request.messages), request.options.schema
        # OpenAI's newer models refuse `max_tokens`, and other servers ignore its successor.
        by_openai = self._url() == OpenAIChat._DEFAULT_URL or bool(re.match(r"o\d|gpt-\d", self.model))
        if schema and (not self.structured or (by_openai and schema.get("type") != "object")):
            messages, schema = [*messages, in_words(schema)], None
        sampling = {
            "temperature": options.temperature,
            "stop": list(options.stop) or None,
            "logprobs": options.logprobs or None,
        }
        return {
            "model": self.model,
            "messages": list(_messages(messages, self._source())),
            "tools": [{"type": "function", "function": function(tool)} for tool in request.tools] or None,
            "response_format": {"type": "json_schema", "json_schema": json_format(schema)} if schema else None,
            "max_completion_tokens" if by_openai else "max_tokens": self._limit(request),
            "seed": options.seed,
            "stream": self.stream,
            "stream_options": {"include_usage": True} if self.stream else None,
            **({} if is_reasoning_model(self.model) else sampling),
        }


class Ollama(OpenAIChat):
    """`ollama:NAME`: Ollama's chat completions, at `OLLAMA_HOST`."""

    provider = "ollama"
    _DEFAULT_URL = "http://127.0.0.1:11434/v1"
    _URL_VARIABLE = "OLLAMA_HOST"
    _KEY_VARIABLE = "OLLAMA_API_KEY"

    def _ambient_url(self) -> str:
        given = super()._ambient_url().rstrip("/")  # Ollama's own variable, which may be a bare host or a bare port
        url = given if "://" in given else f"http://{'127.0.0.1' if given.startswith(':') else ''}{given}"
        if "://" not in given and is_url(url) and urlsplit(url).port is None:
            url += ":11434"
        return url.removesuffix("/v1") + "/v1"

    def _cost(self, usage: Usage, hour_cache_tokens: int) -> float | None:
        hosted = self._host().endswith("ollama.com") or self.model.endswith("cloud")
        return Model.cost(self, usage) if self.price or hosted else 0.0


def _messages(messages: Iterable[Message], source: str) -> Iterator[dict[str, Json]]:
    shown: list[Image] = []  # a tool message holds only text, so its pictures follow the last result
    for message in messages:
        if shown and message.role != "tool":
            yield {"role": "user", "content": _content(Message("user", tuple(shown)))}
            shown = []
        if message.role == "assistant":
            yield _assistant(message, source)
        elif message.role == "tool":
            yield {"role": "tool", "tool_call_id": _id(message.call_id), "content": message.text}
            shown += [part for part in message.parts if isinstance(part, Image)]
        else:
            yield {"role": message.role, "content": _content(message)}
    if shown:
        yield {"role": "user", "content": _content(Message("user", tuple(shown)))}


def _content(message: Message) -> Json:
    if not any(isinstance(part, Image) for part in message.parts):
        return message.text
    return [
        {"type": "image_url", "image_url": {"url": part.url}}
        if isinstance(part, Image)
        else {"type": "text", "text": part.text}
        for part in message.parts
        if isinstance(part, Text | Image)
    ]


def _assistant(message: Message, source: str) -> dict[str, Json]:
    sent: dict[str, Json] = {"role": "assistant", "content": message.text or (None if message.calls else "")}
    calls: list[dict[str, Json]] = [
        {"id": _id(c.id), "type": "function", "function": {"name": wire_name(c.tool), "arguments": dumps(c.args)}}
        for c in message.calls
    ]
    for part in message.parts:
        if isinstance(part, Reasoning) and part.source == source:
            sent |= part.data.get("message", {})
            if "inline" in part.data:
                sent["content"] = part.data["inline"] + message.text
            if part.data.get("call", len(calls)) < len(calls):
                calls[part.data["call"]]["extra_content"] = part.data["extra_content"]
    return sent | ({"tool_calls": calls} if calls else {})


def _id(id: str) -> str:
    """Kimi needs its own ids back, dots and all, so only a long or unprintable one is changed."""
    return id if len(id) <= _LONGEST_ID and id.isprintable() else wire_name(f"{id}.")


def from_name(provider: str, name: str) -> Model:
    return Ollama(name) if provider == "ollama" else OpenAIChat(name)
