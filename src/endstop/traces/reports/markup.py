"""HTML for self-contained reports. All text goes through `tag`, which escapes whatever is not already `Markup`."""

import re
from collections.abc import Iterable
from html import escape

HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""

_UNSAFE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Markup(str):
    pass


def tag(name: str, *children: object, **attributes: str) -> Markup:
    """`name` may carry classes, as in `div.card.wide`. A child is text, markup, or an iterable of either."""
    name, *classes = name.split(".")
    given = {"class": " ".join(classes), **attributes}
    listed = "".join(f' {key}="{_text(value)}"' for key, value in given.items() if value)
    return Markup(f"<{name}{listed}>{_text(children)}</{name}>")


def _text(child: object) -> str:
    if isinstance(child, Markup):
        return child
    if isinstance(child, str):
        return escape(_UNSAFE.sub(lambda found: ascii(found[0])[1:-1], child))
    return "".join(map(_text, child)) if isinstance(child, Iterable) else f"{child:,}"
