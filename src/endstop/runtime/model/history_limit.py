"""A bound on what a model can remember. Unlike trimming to a window, it holds whatever the messages are."""

from endstop.core.messages import is_request
from endstop.core.outcome import Why
from endstop.core.transcript import Transcript
from endstop.runtime.engine.locks import Suspended

MOST_TOKENS = 100_000


def recent(messages: Transcript, replies: int, window: int | None) -> Transcript:
    """The system messages, the user's latest request, and the model's last `replies` with what followed each.

    An earlier turn is shown whole or not at all. A prompt that still does not fit is never sent.
    """
    head = next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))
    request, start, seen = messages.request, len(messages), 0
    for at in range(len(messages) - 1, head - 1, -1):
        message = messages[at]
        if (seen := seen + (message.role == "assistant")) > replies:
            break
        if is_request(message) or (message.role == "assistant" and at > request):
            start = at
    pinned = [messages[request]] if head <= request < start else []
    most = window or MOST_TOKENS
    if (shown := Transcript([*messages[:head], *pinned, *messages[start:]]).trimmed(most)).tokens > most:
        raise Suspended(
            Why.CONTEXT_TOO_LONG,
            f"The instructions, the request and the newest exchange are about {shown.tokens} tokens, and with "
            f"`history` a prompt has at most {most}. Resume the run with a larger `window`.",
        )
    return shown
