"""What makes a reply unusable, whichever model gave it. Nothing is repaired: the model is asked again."""

import re
from collections.abc import Collection, Container, Iterable
from dataclasses import replace

from endstop.core.codec import Json, digest, jsonable, loads
from endstop.core.errors import CodecError
from endstop.core.messages import Call, Message, Text
from endstop.core.model import Reply

MAX_CALLS = 128

CUT = "Your reply was cut off before its end. Make it shorter."

_CALL_MARKUP = re.compile(r"<\|?(tool_calls?|function_calls?|python_tag)\b|<function=|\[TOOL_CALLS\]|<invoke name=")
_FENCE = re.compile(r"```\w*")


def parse_arguments(arguments: object) -> dict[str, Json]:
    """A call's arguments, sent as JSON text, as an object, or as nothing. Raises `CodecError` otherwise."""
    if isinstance(arguments, str):
        arguments = loads(arguments) if arguments.strip() else None
    if not isinstance(arguments, dict | None):
        raise CodecError("they are not a JSON object")
    parsed: dict[str, Json] = jsonable(arguments or {})
    return parsed


def vetted(reply: Reply, tools: Collection[str], used_ids: Container[str], salt: str) -> Reply:
    """`reply` with ids that are unique in the run or, if it has a problem, with that named and no calls."""
    if problem := reply.problem or _problem(reply, tools):
        said = tuple(part for part in reply.message.parts if isinstance(part, Text) and part.text.strip())
        return replace(reply, message=Message("assistant", said), problem=problem)
    parts, ids = list(reply.message.parts), set()
    for at, part in enumerate(parts):
        if isinstance(part, Call):
            if not part.id or part.id in used_ids or part.id in ids:
                parts[at] = part = Call(part.tool, part.args, digest(f"{salt} {at}")[:9])  # Mistral takes nine at most
            ids.add(part.id)
    if tuple(parts) == reply.message.parts:
        return reply
    return replace(reply, message=Message("assistant", tuple(parts)))


def _problem(reply: Reply, tools: Collection[str]) -> str:
    if reply.calls:
        return f"Your reply made more than {MAX_CALLS} calls." if len(reply.calls) > MAX_CALLS else ""
    if not reply.text.strip():
        return "Your reply was empty."
    if tools and _is_call_as_text(reply.text, tools):
        return "You wrote a tool call as text. Make it as a real tool call, or answer in plain words."
    return ""


def _is_call_as_text(text: str, tools: Iterable[str]) -> bool:
    if _CALL_MARKUP.search(text):
        return True
    names = "|".join(map(re.escape, tools))
    naming = re.search(
        rf"""["'](name|tool|tool_name|function|action)["']\s*:\s*["'](functions\.)?({names})["']""", text
    )
    if naming and re.search(r"""["'](arguments|parameters|args|input|action_input)["']\s*:""", text):
        return True
    bare = _FENCE.sub("", text).strip().strip("`[]")
    return bool(
        re.fullmatch(rf"(functions\.)?({names})\(.*\)", bare.removesuffix("."), re.DOTALL | re.IGNORECASE)
        or re.search(rf"(?m)^Action: *({names})\b", text)
    )
