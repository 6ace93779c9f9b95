"""A text, Markdown, HTML or PDF file: as sentences that a rule can cite, or as passages for a memory."""

import io
import json
import logging
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from endstop.core.errors import UsageError, missing_extra
from endstop.core.files import open_to_read

MAX_CHARS = 100_000  # of sentences, which a model is to read
MAX_PASSAGES_CHARS = 5_000_000
MAX_BYTES = 20_000_000
MAX_HTML_BYTES = 5_000_000
CHARS_PER_PAGE = 500  # the limit on a PDF's pages follows from the limit on its characters
PASSAGE_CHARS = 800  # about 200 tokens; the encoder was trained on up to 256
HTML = (".html", ".htm", ".xhtml")
MARKDOWN = (".md", ".markdown")
SUFFIXES = (".txt", ".text", *MARKDOWN, ".pdf", *HTML)

_FORMS = "A document is text, Markdown, HTML named .html, or a PDF named .pdf."
_LINE_END = re.compile(r"\r\n|\r|\n")
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}m")  # in text saved from a terminal
_HEADING = re.compile(r"#{1,6} (.+)")
_FENCE = re.compile(r"\s*(```|~~~)")
_FRONT_MATTER = re.compile(r"\A--- *(\n[\w-]+:.*?\n)--- *$", re.DOTALL | re.MULTILINE)
_COMMENT = re.compile(r"(`[^`\n]*`)|<!--(?:(?!<!--).)*?-->", re.DOTALL)
_UNDERLINED = re.compile(r"(?:\A|(?<=\n\n))([^\W_].*\n)(?:={2,}|-{2,}) *$", re.MULTILINE)
_UNSEEN = ("script", "style", "template", "noscript", "svg", "iframe", "nav", "select")
_HIDDEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_APART = re.compile(
    "p|div|li|d[dt]|t(r|able|itle)|h[1-6r]|pre|blockquote|section|article|aside|header|footer|main|"
    "(fig)?caption|address|summary|[oud]l|br"
)
_ITEM = re.compile(r"([-*+•▪◦]|\(?(\d+(\.\d+)*|[a-z])[.)])\s")
_WHOLE_LINE = ("#", "|")  # a heading, or a row of a table
_END = re.compile(r"[.!?][\"'”’)*_]* |[。！？]")
_ABBREVIATION = re.compile(r"(^|[ (])([A-Za-z]\.)*([A-Z]|e\.g|i\.e|Mrs?|Ms|Dr|No|Art|Sec|vs|cf|approx|incl)$")


class Sentence(NamedTuple):
    text: str
    place: str


class Passage(NamedTuple):
    text: str
    place: str


def read_sentences(path: Path) -> list[Sentence]:
    found = [Sentence(text, place(n)) for part, place in _parts(path, MAX_CHARS) for text, n in _split(part)]
    if not found:
        raise UsageError(f"{path} holds no text. If it is a scan, run OCR on it first.")
    return found


def read_passages(path: Path) -> list[Passage]:
    """Whole sentences, up to `PASSAGE_CHARS`. Each stays within a section and a page, and begins with its heading."""
    found = [Passage(text, place(n)) for part, place in _parts(path, MAX_PASSAGES_CHARS) for text, n in _packed(part)]
    if not found:
        raise UsageError(f"{path} holds no text. If it is a scan, run OCR on it first.")
    return found


def sentences(text: str) -> list[str]:
    return [sentence for sentence, _ in _split(text)]


def _parts(path: Path, limit: int) -> list[tuple[str, Callable[[int], str]]]:
    """Runs of text, each with how to name the place of its nth line."""
    if (suffix := path.suffix.lower()) == ".pdf":
        return [(page, f"page {n}".format) for n, page in enumerate(_pages(path, limit), 1)]
    text = _html(path) if suffix in HTML else _text(path)
    _check_size(path, len(text), limit)
    text = _markdown(text) if suffix in MARKDOWN else text
    return [(text, (lambda line: f"paragraph {(line + 1) // 2}") if suffix in HTML else "line {}".format)]


def _check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise UsageError(f"{path} has more than {limit} characters. Give one part of it at a time.")


def _bytes(path: Path, limit: int) -> bytes:
    try:
        with open_to_read(path) as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot read it: {error.strerror}. Check the path.") from None
    if len(data) > limit:
        raise UsageError(f"{path} is larger than {limit} bytes. Give one part of it at a time.")
    return data


def _text(path: Path) -> str:
    data = _bytes(path, MAX_BYTES)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8 or UTF-16 text. Save the file as UTF-8. {_FORMS}") from None
    if "\x00" in text.rstrip("\x00"):
        raise UsageError(f"{path} holds NUL characters, so it is not plain text. {_FORMS}")
    if text.startswith(("%PDF-", "{\\rtf")):
        raise UsageError(f"{path} is a PDF or RTF file, not plain text. {_FORMS}")
    return _COLOUR.sub("", text)


def _markdown(text: str) -> str:
    """Markdown without comments, which a reader would not see, and with one form of heading.

    Each line keeps its number.
    """
    text = _FRONT_MATTER.sub(r"\1", _LINE_END.sub("\n", text))
    whole = text.split("\n")
    for lines, first, is_code in _fenced(text):
        if lines and not is_code:
            prose = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), "\n".join(lines))
            whole[first : first + len(lines)] = _UNDERLINED.sub(r"# \1", prose).split("\n")
    return "\n".join(whole)


def _html(path: Path) -> str:
    """What a reader would see, as Markdown with a blank line after each block. Hidden text is where orders hide."""
    try:
        import bs4
    except ImportError:
        raise missing_extra("memory", "Reading HTML") from None

    data, detector = _bytes(path, MAX_HTML_BYTES), bs4.dammit.EncodingDetector
    data, marked = detector.strip_byte_order_mark(data)
    encoding = marked or detector.find_declared_encoding(data, is_html=True) or "utf-8"
    encoding = "windows-1252" if encoding == "iso-8859-1" else encoding  # as the HTML standard reads that label
    try:
        with warnings.catch_warnings(action="ignore"):  # of XHTML, and of text that looks like a file's name
            waiting: list[object] = [bs4.BeautifulSoup(data.decode(encoding), "html.parser")]
    except (UnicodeError, LookupError):
        raise UsageError(f"{path} is not {encoding:.40} text. Save the page as UTF-8, and declare that.") from None
    except bs4.ParserRejectedMarkup:
        raise UsageError(f"{path} cannot be read as HTML. Save the page again, or as text.") from None
    shown, preformatted = [], set[int]()
    while waiting:  # no recursion, so any nesting will do
        if type(node := waiting.pop()) is str:
            shown.append(node)
        elif type(node) is bs4.element.NavigableString:
            shown.append(node if id(node.parent) in preformatted else re.sub(r"\s+", " ", node))
        elif isinstance(node, bs4.Tag):
            if node.name in _UNSEEN or node.has_attr("hidden") or _HIDDEN.search(str(node.get("style", ""))):
                continue
            if node.name == "pre" or id(node.parent) in preformatted:
                preformatted.add(id(node))
            edge = "\n" if _APART.fullmatch(node.name) else ""
            mark = "# " if re.fullmatch("h[1-6]|title", node.name) else " | " if node.name in ("td", "th") else ""
            waiting += [edge, *reversed(node.contents), edge + mark]
    return "\n\n".join(line for line in map(str.strip, _LINE_END.split("".join(shown))) if line.strip("#| "))


def _pages(path: Path, limit: int) -> list[str]:
    try:
        import pypdf
    except ImportError:
        raise missing_extra("pdf", "Reading a PDF") from None

    logging.getLogger("pypdf").addHandler(logging.NullHandler())  # what it mends in passing is no news for a terminal
    pages: list[str] = []
    most = limit // CHARS_PER_PAGE
    try:
        if len((reader := pypdf.PdfReader(io.BytesIO(_bytes(path, MAX_BYTES)))).pages) > most:
            raise UsageError(f"{path} has more than {most} pages. Give one part of it at a time.")
        for page in reader.pages:
            pages.append(page.extract_text())
            _check_size(path, sum(map(len, pages)), limit)
    except UsageError:
        raise
    except pypdf.errors.FileNotDecryptedError:
        raise UsageError(f"{path} has a password. Save a copy without one.") from None
    except Exception as error:  # a damaged file can make the reader raise anything
        raise UsageError(f"{path} cannot be read as a PDF: {error}. Export it again, or save it as text.") from None
    if 0 < len(blank := [str(n) for n, page in enumerate(pages, 1) if not page.strip()]) < len(pages):
        which = f"page{'s' * (len(blank) > 1)} {', '.join(blank[:10])}{', ...' * (len(blank) > 10)}"
        warnings.warn(f"{path} has no text on {which}. What is scanned is left out until you run OCR.", stacklevel=2)
    return pages


def _packed(text: str) -> Iterator[tuple[str, int]]:
    heading, body, start = "", "", 1
    for piece, line, is_heading in _pieces(text):
        if body and (is_heading or len(body) + len(piece) > PASSAGE_CHARS):
            yield f"{heading}\n{body.strip()}".strip(), start
            heading, body = "" if is_heading else heading, ""
        if is_heading and len(heading) > PASSAGE_CHARS:  # headings with nothing under them
            yield heading, start
            heading = ""
        if is_heading:
            heading, start = f"{heading}\n{piece}".strip(), line
        elif body or piece.strip():
            body, start = body + piece, start if body else line
    if heading or body:
        yield f"{heading}\n{body.strip()}".strip(), start


def _pieces(text: str) -> Iterator[tuple[str, int, bool]]:
    """Sentences, headings and lines of code, each with its line. All but headings begin with what parts them."""
    for lines, first, is_code in _fenced(text):
        found = [(line.rstrip(), n) for n, line in enumerate(lines, 1)] if is_code else _split("\n".join(lines))
        for piece, n in found:
            opens = piece.startswith(_WHOLE_LINE) or _ITEM.match(piece) or n == 1 or not lines[n - 2].strip()
            begins = is_code or (opens and " ".join(printable(lines[n - 1]).split())[:20].startswith(piece[:20]))
            if not is_code and len(piece) < PASSAGE_CHARS // 4 and (heading := _HEADING.fullmatch(piece)):
                yield heading[1], first + n, True
                continue
            for part in textwrap.wrap(piece, PASSAGE_CHARS) if len(piece) > PASSAGE_CHARS else [piece]:
                yield ("\n" if begins else " ") + part, first + n, False


def _fenced(text: str) -> Iterator[tuple[list[str], int, bool]]:
    """Runs of prose and of fenced code, each with the number of lines before it."""
    lines, start, fence = _LINE_END.split(text), 0, ""
    for at, line in enumerate(lines):
        if (mark := _FENCE.match(line)) and fence in ("", mark[1]) and line.count(mark[1]) == 1:
            yield lines[start:at], start, bool(fence)
            start, fence = at + 1, "" if fence else mark[1]
    yield lines[start:], start, bool(fence)


def _split(text: str) -> Iterator[tuple[str, int]]:
    """Each sentence, on one line, with the number of the line on which it begins."""
    for lines in _blocks(text):
        block, start = " ".join(line for line, _ in lines), 0
        if _HEADING.match(block):
            yield block, lines[0][1]
            continue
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
    for number, raw in enumerate(_LINE_END.split(text), 1):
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
