"""Every provider's errors, sorted into what the runtime can do about them: ask again, retry, or stop with a reason."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from endstop.core.codec import Json, as_text
from endstop.core.model import ModelError
from endstop.core.outcome import Why

_SHOWN_CHARS = 500

_BAD_CALL = re.compile(r"tool_use_failed|error parsing tool call|failed to parse tool call", re.IGNORECASE)
_TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size|request_too_large|(prompt|input) is too long|maximum context length"
    r"|exceed\w* (the )?(available |model's )?context|input token count.{0,40}exceeds|too large for model"
    r"|longer than the maximum model length",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"content_filter|policy_violation|\b(bio|cyber)_policy|violating our usage polic", re.IGNORECASE)
_NO_CREDIT = re.compile(r"insufficient_quota|billing_\w+|credit balance is too low", re.IGNORECASE)
_NEVER_FITS = re.compile(r"request too large for", re.IGNORECASE)  # one request is over a whole minute's allowance
_UNSUPPORTED = re.compile(
    r"unsupported|not (currently )?support|unknown|unrecogni[sz]ed|not (permitted|allowed)|extra_forbidden|deprecated",
    re.IGNORECASE,
)
_BAD_SCHEMA = re.compile(r"response_format|output_config|text\.format|json_schema|output schema|grammar", re.IGNORECASE)

# An error in mid-stream comes under status 200, so its own name has to stand for a status.
_STATUS_OF = {
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
_PASSING = (408, 409, 424, 429, 498)  # 424 is a model's fault at Bedrock, and 498 a lack of capacity at Groq
_ADVICE = {
    401: "Check the API key.",
    402: "Add credit to the account, then resume.",
    403: "Check that the API key may use this model.",
    404: "Check the model's name and the base URL.",
}


class Unusable(Exception):
    """The model answered, but with nothing that can be used. The text tells the model what was wrong."""


def refusal(reason: str) -> ModelError:
    return ModelError(f"refused to answer: {brief(reason) or 'it gave no reason'}", why=Why.MODEL_REFUSED)


def too_long(said: str) -> ModelError:
    advice = "Give the model context_tokens=, so that older messages are trimmed, then resume."
    return ModelError(f"has no room for the prompt: {brief(said)} {advice}", why=Why.CONTEXT_TOO_LONG)


def unfinished(reason: str = "") -> ModelError:
    if reason:
        return ModelError(f"gave up in mid-reply ({brief(reason)}).", retry=True)
    advice = "If the server never sends one, give the model stream=False."
    return ModelError(f"ended its stream with no finish reason, so the reply may be cut. {advice}", retry=True)


def failure(body: Json, status: int | None = None, headers: Mapping[str, str] | None = None) -> Exception:
    """What to raise for an error's `body`. There is no `status` if the error came inside a successful response."""
    error = _innermost(body)
    said, headers = _message(error), headers or {}
    evidence = " ".join([said, *(str(error.get(key, "")) for key in ("code", "type"))])
    status = status or _implied_status(error)
    if _BAD_CALL.search(evidence):
        return Unusable(f"Your tool call was not valid: {brief(said)}")
    if status == 413 or _NEVER_FITS.search(evidence) or (status != 429 and _TOO_LONG.search(evidence)):
        return too_long(said)
    if _REFUSED.search(evidence):
        return refusal(said)
    text = f"failed with status {status}: {brief(said)}" if status else f"reported an error: {brief(said)}"
    if _NO_CREDIT.search(evidence):
        return ModelError(f"{text} {_ADVICE[402]}")
    retry = not status or status in _PASSING or (status >= 500 and status != 501)
    retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retry)
    wait = _wait(headers, error) if retry else None
    advice = f"It asks for a wait of {wait:.0f} seconds." if wait and wait >= 2 else _ADVICE.get(status or 0, "")
    return ModelError(f"{text.rstrip('. ')}. {advice}" if advice else text, retry=retry, wait=wait)


def unsupported_fields(body: Json, sent: Iterable[str]) -> list[str]:
    """Those of a request's fields that an error's `body` names as unknown to the server or the model."""
    if not _UNSUPPORTED.search(said := _complaint(body)):
        return []
    return [n for n in sent if re.search(rf"""(['"`]|(field|parameter|argument):? ){n}\b|\b{n}(:| is\b)""", said)]


def blames_output_schema(body: Json) -> bool:
    return bool(_BAD_SCHEMA.search(_complaint(body)))


def needs_responses_api(body: Json) -> bool:
    return bool(re.search(r"v1/responses|Responses API", _complaint(body)))


def _complaint(body: Json) -> str:
    error = _innermost(body)
    return f"{brief(_message(error))} '{error.get('param')}'"


def brief(text: str) -> str:
    """A server's words on one line, at a length that a person will read."""
    line = " ".join(text[: _SHOWN_CHARS * 4].split())
    return line if len(line) <= _SHOWN_CHARS else f"{line[:_SHOWN_CHARS]}..."


def _innermost(body: Json) -> dict[str, Json]:
    if isinstance(body, list) and body:  # Gemini's OpenAI-compatible endpoint
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body.get("Error") or body
    return body if isinstance(body, dict) else {"message": "(no message)" if body in (None, "") else str(body)}


def _message(error: dict[str, Json]) -> str:
    said = next((error[key] for key in ("message", "Message", "detail") if error.get(key)), error)
    upstream = error["metadata"].get("raw") if isinstance(error.get("metadata"), dict) else None  # OpenRouter
    return f"{as_text(said)}: {as_text(upstream)}" if upstream else as_text(said)


def _implied_status(error: dict[str, Json]) -> int | None:
    for key in ("status_code", "code", "type"):
        value = str(error.get(key))
        if value in _STATUS_OF or re.fullmatch(r"[45]\d\d", value):
            return _STATUS_OF.get(value) or int(value)
        if value.startswith("invalid_") or "image" in value:
            return 400
    return None


def _wait(headers: Mapping[str, str], error: dict[str, Json]) -> float | None:
    """The longest wait that the server names, since Azure sends two headers that disagree."""
    after = headers.get("retry-after", "")
    details = error["details"] if isinstance(error.get("details"), list) else []  # Google's RetryInfo
    named = [(after, 1.0), (headers.get("retry-after-ms", ""), 0.001)]
    named += [(str(each.get("retryDelay")), 1.0) for each in details if isinstance(each, dict)]
    waits = [float(found[1]) * unit for text, unit in named if (found := re.fullmatch(r"(\d{1,12}(\.\d+)?)s?", text))]
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(after):
            waits.append(max(0.0, mktime_tz(date) - time.time()))
    return max(waits, default=None)
