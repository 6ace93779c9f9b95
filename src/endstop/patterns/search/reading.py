"""The default ways to read a model's reply."""

import re

_MARKER = re.compile(r"(?:[-*•]|\d{1,3}[.)])\s+")
_ANSWER = re.compile(r"(?:^|(?<=[.!?] ))[ \t*#]{0,8}(?:final )?answer\**:\**", re.IGNORECASE | re.MULTILINE)


def items(reply: str) -> list[str]:
    """One for each line, less its bullet or number. A line that ends in a colon only introduces the others."""
    lines = (line.strip() for line in reply.splitlines())
    bare = (line[marker.end() :] if (marker := _MARKER.match(line)) else line for line in lines)
    return [line for line in bare if line and not line.endswith(":")]


def stated_answer(step: str) -> str | None:
    """What follows the last "Answer:" that begins a line or a sentence."""
    *before, after = _ANSWER.split(step)
    return (after.strip() or None) if before else None
