"""A text, Markdown or PDF file as sentences that a rule can cite."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from endstop.core.errors import PolicyError, UsageError, missing_extra
from endstop.policy.document import read_text

MAX_CHARS = 100_000
MAX_PDF_BYTES = 20_000_000
MAX_PAGES = 200

_ITEM = re.compile(r"([-*+•▪◦]|\(?(\d+(\.\d+)*|[a-z])[.)])\s")
_WHOLE_LINE = ("#", "|")  # a heading, or a row of a table
_END = re.compile(r"[.!?][\"'”’)*_]* |[。！？]")
_ABBREVIATION = re.compile(r"(^|[ (])([A-Za-z]\.)*([A-Z]|e\.g|i\.e|Mrs?|Ms|Dr|No|Art|Sec|vs|cf|approx|incl)$")


class Sentence(NamedTuple):
    text: str
    place: str


def read_sentences(path: Path) -> list[Sentence]:
    if path.suffix.lower() == ".pdf":
        found = [Sentence(text, f"page {n}") for n, page in enumerate(_pages(path), 1) for text, _ in _split(page)]
    else:
        found = [Sentence(text, f"line {line}") for text, line in _split(_text(path))]
    if not found:
        raise UsageError(f"{path} holds no text. If it is a scan, run OCR on it first.")
    return found


def _check_size(path: Path, size: int) -> None:
    if size > MAX_CHARS:
        raise UsageError(f"{path} has more than {MAX_CHARS} characters. Draft one part of it at a time.")


def _text(path: Path) -> str:
    try:
        text = read_text(path)
    except PolicyError as error:
        raise UsageError(f"{error} A document is text, Markdown, or a PDF named .pdf.") from None
    _check_size(path, len(text))
    return text


def _pages(path: Path) -> list[str]:
    try:
        import pypdf
    except ImportError:
        raise missing_extra("pdf", "Reading a PDF") from None

    logging.getLogger("pypdf").addHandler(logging.NullHandler())  # what it mends in passing is no news for a terminal
    pages: list[str] = []
    try:
        if path.stat().st_size > MAX_PDF_BYTES or len((reader := pypdf.PdfReader(path)).pages) > MAX_PAGES:
            raise UsageError(f"{path} is past {MAX_PDF_BYTES} bytes or {MAX_PAGES} pages. Draft one part at a time.")
        for page in reader.pages:
            pages.append(page.extract_text())
            _check_size(path, sum(map(len, pages)))
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"{path}: cannot read it: {error.strerror}. Check the path.") from None
    except pypdf.errors.FileNotDecryptedError:
        raise UsageError(f"{path} has a password. Save a copy without one.") from None
    except Exception as error:  # a damaged file can make the reader raise anything
        raise UsageError(f"{path} cannot be read as a PDF: {error}. Export it again, or save it as text.") from None
    return pages


def _split(text: str) -> Iterator[tuple[str, int]]:
    """Each sentence, on one line, with the number of the line on which it begins."""
    for lines in _blocks(text):
        block, start = " ".join(line for line, _ in lines), 0
        marker = _ITEM.match(block)
        ends = [found for found in _END.finditer(block, marker.end() if marker else 0) if _ends_sentence(block, found)]
        rest, reach, number = iter(lines), 0, 0
        for end in [*(found.end() for found in ends), len(block)]:
            while reach <= start < len(block):
                line, number = next(rest)
                reach += len(line) + 1
            if any(map(str.isalnum, sentence := block[start:end].strip())):
                yield sentence, number
            start = end


def _ends_sentence(block: str, end: re.Match[str]) -> bool:
    before = block[max(0, end.start() - 12) : end.start()]
    return not (end[0] == ". " and _ABBREVIATION.search(before)) and not block[end.end() :][:1].islower()


def _blocks(text: str) -> Iterator[list[tuple[str, int]]]:
    """Lines that belong together: a paragraph, an item of a list, a heading or a row."""
    block: list[tuple[str, int]] = []
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        line = " ".join(printable(raw).split())
        apart = not line or _ITEM.match(line) or line.startswith(_WHOLE_LINE)
        if block and (apart or block[-1][0].startswith(_WHOLE_LINE)):
            yield block
            block = []
        block += [(line, number)] if line else []
    if block:
        yield block


def printable(text: str) -> str:
    """Text that stays on one line, and that YAML takes in a comment."""
    joiners = "\u200c\u200d"  # part of the spelling in Persian and the Indic scripts
    return "".join(c if c.isprintable() or c in joiners else " " if c.isspace() else "" for c in text)
