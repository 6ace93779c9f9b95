"""Whether a tool's result reports a failure. Many tools return an error as their result, with no flag."""

import re

from endstop.core.codec import Json, loads
from endstop.core.errors import CodecError

_PARSED_CHARS = 20_000  # longer text is data, unless it opens with an "error" field
_OPENINGS = (
    r"\w{0,40}(?:error|exception)\b ?[:.]",
    r"(?:(?:tool|api|http|internal|server|unexpected|network|connection) ){0,2}error(?: ?[:\]]| -| \d{3}\b|\Z)",
    r"error (?:executing|calling|running|invoking|while|when|occurred|in tool)\b",
    r"an (?:\w{1,12} )?error (?:has )?occurred\b",
    r"(?:(?!no )[a-z]{1,20} ){0,2}(?:failed|failure|denied|refused|timed out)(?: ?[:.(\]\n]| to | with | after |\Z)",
    r"(?:FAILED (?-i:(?<=FAILED ))|fatal:|traceback \()",
    r"HTTP(?:/[\d.]{1,3})? [45]\d\d\b",
    r"[45]\d\d (?:bad |unauthorized|forbidden|not found|conflict|too many|internal server|service unav|gateway time)",
    r"(?:exit(?:ed with)? (?:code|status):? |exit_?code[:=] ?)-?[1-9]",
    r"(?:\d{1,6} passed, )?[1-9]\d{0,5} (?:tests? )?failed(?:,| in |\.?\Z)",
    r'\{\s{0,9}"error": ?["{t]',
)
_ERROR_TEXT = re.compile(rf"[\s=\[]{{0,80}}(?:{'|'.join(_OPENINGS)})", re.IGNORECASE)


def looks_failed(value: Json) -> bool:
    if isinstance(value, str):
        if value.lstrip().startswith("{") and len(value) <= _PARSED_CHARS:
            try:
                return looks_failed(loads(value))
            except CodecError:
                pass
        return bool(_ERROR_TEXT.match(value))
    return isinstance(value, dict) and any(_marks_failure(name, field) for name, field in value.items())


def _marks_failure(name: str, field: Json) -> bool:
    match name.lower().replace("_", ""):
        case "error" | "errors" | "iserror":
            return bool(field) and str(field).lower() not in ("none", "null", "false")
        case "ok" | "success":
            return field is False
        case "exitcode" | "returncode":
            return type(field) is int and field != 0
        case "status" | "statuscode" if isinstance(field, str):
            return field.lower() in ("error", "failed", "failure")
        case "status" | "statuscode":
            return type(field) is int and 400 <= field < 600
    return False
