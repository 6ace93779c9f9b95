"""The tokens to reserve for a prompt. Figures, ids and encoded data take two or three times as many as prose."""

import re

from endstop.core.codec import dumps
from endstop.core.messages import Message
from endstop.core.transcript import Transcript
from endstop.models.request_json import memoised

# A short run of letters, two marks, or one digit or stray letter.
_TOKEN = re.compile(r"[A-Z]?[a-z]{2,5}|[!-/:-@\[-`{-~]{1,2}|[!-~]")
_KEY = "tokens to reserve"


def tokens_to_reserve(messages: Transcript) -> int:
    """Estimate a prompt's tokens. It reads only the messages that follow the longest prompt that it has seen."""
    start = len(messages)
    while start and (_KEY, messages.digest(start)) not in messages[start - 1].memo:
        start -= 1
    total: int = messages[start - 1].memo[_KEY, messages.digest(start)] if start else 0
    if rest := messages[start:]:
        total = rest[-1].memo[_KEY, messages.digest()] = total + sum(memoised(rest, _KEY, _tokens))
    return total


def _tokens(message: Message) -> int:
    text = message.text + "".join(dumps(call.args) for call in message.calls)
    return max(message.tokens, _TOKEN.subn("", text)[1])
