"""Responses. Whatever users, models and tools wrote stays text: never markup, and never a mark that reorders a line."""

import base64
import hashlib
import json
import math
import re
import time
import unicodedata
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from endstop.core.codec import Json, digest, dumps, jsonable
from endstop.core.control_characters import CONTROLS
from endstop.core.formatting import clipped
from endstop.core.outcome import micros
from endstop.runtime.operator.explanation import RuleResult
from endstop.runtime.timeline import signature, spaced, tone_of
from endstop.traces.reports.layout import LINE_HEIGHT

STATIC = Path(__file__).with_name("static")
CSP = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

_STYLE = (STATIC / "base.css").read_text("utf-8")
_SIGN_IN_CSP = (
    f"default-src 'none'; style-src 'sha256-{base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()}'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_CHALLENGE = {"WWW-Authenticate": "Bearer"}
_OPERATORS = {
    ">=": "is at least",
    "<=": "is at most",
    "==": "is",
    "!=": "is not",
    ">": "is more than",
    "<": "is less than",
    "not in": "is not in",
    "in": "is in",
}
_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def as_json(value: object) -> bytes:
    """A value as JSON. Numbers are written exactly, and a lone surrogate as its escape."""
    return dumps(jsonable(value, depth=-10)).encode(errors="backslashreplace")


def answer(value: object, status: int = 200) -> Response:
    return Response(as_json(value), status, _CHALLENGE if status == 401 else None, "application/json")


def problem(status: int, detail: str) -> Response:
    return answer({"detail": detail}, status)


def wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "") and not request.scope["path"].startswith("/api/")


def page(template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    html = _templates.get_template(template).render(values)
    return HTMLResponse(CONTROLS.sub(lambda found: _escape(found[0]), html.replace("\r\n", "\n")), status)


def sign_in_page(next: str, problem: str = "") -> Response:
    response = page("sign_in.html", 401, style=Markup(_STYLE), next=next, problem=problem)
    response.headers.update({"Content-Security-Policy": _SIGN_IN_CSP, **_CHALLENGE})
    return response


def link(path: str, /, **query: object) -> str:
    """An address with those of `query` that are set. A time is written as a browser's field for one takes it."""
    given = {name: f"{it:%Y-%m-%dT%H:%M}" if isinstance(it, datetime) else it for name, it in query.items() if it}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def _escape(character: str) -> str:
    return json.dumps(character)[1:-1] if character != "\x7f" else "\\u007f"


def _exact(text: str) -> str:
    """Text with nothing hidden.

    For what a person approves: a character that would not show is written as its escape.
    """
    if text.isascii():
        return text
    return "".join(_escape(each) if not each.isprintable() or _is_blank(each) else each for each in text)


def _is_blank(character: str) -> bool:
    name = unicodedata.name(character, "")
    return "VARIATION SELECTOR" in name or name.endswith(("FILLER", "PATTERN BLANK", "GRAPHEME JOINER"))


def _json(value: Json) -> str:
    return _exact(spaced(value))


def in_words(rule: RuleResult) -> str:
    """A rule with its comparisons spelt out and its values in place, as in "amount (320) is more than 200"."""
    labels = sorted(rule.values, key=len, reverse=True)
    spelt = {name: f"{name.removeprefix('args.')} ({clipped(_json(rule.values[name]), 80)})" for name in labels}
    operators = [name for name in _OPERATORS if " for " not in rule.text or not name.endswith("in")]
    parts = [r'"(?:[^"\\]|\\.)*"', r"'(?:[^'\\]|\\.)*'", *(rf"(?<![\w.]){re.escape(it)}(?![\w.(\[])" for it in labels)]
    parts += [f"(?<= ){name}(?= )" for name in operators]
    words = re.sub("|".join(parts), lambda found: spelt.get(found[0]) or _OPERATORS.get(found[0], found[0]), rule.text)
    unnamed = ", ".join(spelt[name] for name in rule.values if spelt[name] not in words)  # such as a limit's total
    return f"{words}, with {unnamed}" if unnamed else words


def _ago(then: datetime) -> str:
    seconds = time.time() - then.timestamp()
    for unit, size in _UNITS:
        if abs(seconds) >= size:
            count = round(abs(seconds) / size)
            return f"{count} {unit} ago" if seconds > 0 else f"in {count} {unit}"
    return "just now" if seconds > -1 else "in under a minute"


def _money(dollars: float) -> str:
    return f"${dollars:,.4f}" if 0 < dollars < 0.1 else f"${dollars:,.2f}"


def _number(value: float) -> str:
    return f"{value:,.0f}"


def _ceiling(value: float, least: float) -> float:
    """The top of a chart's scale: a round number whose half is round too."""
    value = max(value, least) or 1
    unit = 10.0 ** math.floor(math.log10(value))
    return next(step * unit for step in (1, 2, 4, 6, 8, 10) if step * unit >= value)


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(line_height=LINE_HEIGHT, link=link, money=_money, number=_number, signature=signature)
_templates.filters.update(
    ago=_ago,
    ceiling=_ceiling,
    digest=digest,
    exact=_exact,
    in_words=in_words,
    json=_json,
    micros=micros,
    money=_money,
    number=_number,
    segment=lambda text: quote(text, safe="", errors="replace"),
    stamp=lambda moment: f"{moment:%Y-%m-%d %H:%M} UTC",
    tone=tone_of,
)
