"""Whether a quotation stands in a passage, as a reader of the rendered passage would judge it."""

import re
import unicodedata

from endstop.core.reply_parsing import plain_text

_BLOCK_MARKS = re.compile(r"^[ \t]*(?:(?:#{1,6}|>|[-*+])[ \t]+)+(?!\d)", re.MULTILINE)
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys('‘’‚‛′“”„«»"', "'") | dict.fromkeys("‐‑‒–—−", "-") | {"|": " ", "\xad": "", "\u200b": ""}
)
_EDGES = " .,;:'"


def is_quoted(quote: str, passage: str) -> bool:
    """Whether a passage holds a quotation.

    Case, spacing, Markdown and typography may differ. Words, figures and the punctuation between them may not.

    Only whole words and numbers count, so neither "safe" nor "30" is found in "unsafe above 30.5".
    """
    return any(_stands_in(_folded(form(quote)), _folded(form(passage))) for form in (str, _rendered))


def _stands_in(quote: str, passage: str) -> bool:
    words = re.escape(quote.removeprefix("...").rstrip(_EDGES).lstrip(" '"))
    whole = rf"(?<![a-z0-9])(?<![0-9][.,]){words}(?![a-z0-9]|[.,][0-9]|'t\b)"
    return any(map(str.isalnum, quote)) and re.search(whole, passage) is not None


def _rendered(markdown: str) -> str:
    return plain_text(_BLOCK_MARKS.sub("", markdown))


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY).replace("…", "...").casefold().split())
