"""Characters that would act on a terminal or a page, and not show in it."""

import re

# Controls but for tab and newline, marks that reorder a line, and what no encoding or XML file can hold.
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_controls(text: str) -> str:
    """The text with each such character written as its Python escape."""
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
