"""Reads what a reply in prose gives as its answer. Where the reply leaves that open, every candidate is returned."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

MAX_CHARS = 20_000  # of a longer reply, the end is read

_FRACTION = r"(?<![\d/.,])\d{1,15}/[1-9]\d{0,14}(?![\d/]|[.,]\d)"
_DECIMAL = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d{1,3}(?!\w))?"
NUMBER = re.compile(rf"(?:(?<![\w)])-[$€£]?)?(?:{_FRACTION}|{_DECIMAL})")

_OPEN, _CLOSE = "\x02", "\x03"  # stand round bold text, once the Markdown is parsed
_BOLD = re.compile(f"{_OPEN}([^{_OPEN}{_CLOSE}\n]*){_CLOSE}")
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
_TEX_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_LAST_LINE_MARK = re.compile(r"^(?:####|A:) *(?=\S[^\n]*\s*\Z)", re.MULTILINE)
_MARK = re.compile(rf"\b(final )?(?:answer|result){_CLOSE}?(?: is\b:?|:| =)[\s{_CLOSE}]*", re.I)
_SENTENCE = re.compile(rf"(?<=[.!?])\s+|(?<=[.!?]{_CLOSE})\s+|\n+")
_CLAUSE = re.compile(r",(?!\d{3})|[;:()]|—| - (?![\d$€£(])|\b(?:but|and|because|since|if|so|which)\b", re.I)
_BRACKETED = re.compile(r"\([^()]*\)")
_NAME = re.compile(r"\b(?:(?:step|part|option|case) \d+|[a-z]+\d+[a-z]\w*)", re.I)
_DENIAL = re.compile(
    r"\b(?:not|never|neither|nor|cannot|instead of|(?:rather|more|less|fewer|greater) than|at (?:least|most))\b"
    r"|n['’]t\b|≠",
    re.I,
)
_REFUTED = re.compile(r"\b(?:is|was|be) (?:wrong|incorrect|a mistake|not\b)|\b(?:is|was)n['’]t", re.I)
_HEDGE = re.compile(r"\b(?:or|either|between|maybe|perhaps|possibly|might)\b|\?", re.I)
_RETRACTION = re.compile(r"\b(?:actually|wait|correction|oops|sorry|I mean|on second thoughts?)\b", re.I)
_DOUBT = re.compile(r"\bI(?:['’]m| am) not sure|\bthat(?:['’]s| is) (?:wrong|incorrect)", re.I)
_SCALE = re.compile(rf"[kKMB]\b|[²³^]|[ {_CLOSE}]+(?:hundred|thousand|[mb]illion|trillion)\b")
_ROOT = ("√", "sqrt{", "sqrt(")
_CONCLUSION = re.compile(r"\W*(?:so|therefore|thus|hence|in total|altogether)\b", re.I)
_DIGRESSION = re.compile(r"\b(?:if|would|could|otherwise|check|checking|verify|note)\b", re.I)
_COPULA = re.compile(r"(?:[^,;:]*? (?:is|are|was|were)|it['’]s) ([^,;:]+)", re.I)


@dataclass(frozen=True)
class _Mention:
    """A number in a reply. `is_working` if it is in brackets or is an operand, and `is_result` if it follows `=`."""

    value: Decimal
    sentence: int
    mark: int  # 2 after "final answer:", 1 after "the answer is", and otherwise 0
    is_bold: bool
    is_working: bool
    is_result: bool
    is_scaled: bool  # as in 84k, 84 million and 84²


def numbers_in(text: str) -> list[Decimal]:
    return [_value(found) for found in NUMBER.findall(_respelt(text))]


def stated_numbers(reply: str, given: Collection[Decimal] = ()) -> set[Decimal]:
    """The numbers that the reply may mean as its answer. `given` are those that it can have copied from the task.

    The first of these that has a number decides: a marked answer, bold text, a closing conclusion, the whole reply.
    """
    sentences = _sentences(reply)
    mentions = [each for at, sentence in enumerate(sentences) for each in _mentions(at, sentence)]
    results = [each.value for each in mentions if each.is_result]
    closing = [each for each in mentions if each.sentence == len(sentences) - 1]
    concludes = bool(closing) and (
        _CONCLUSION.match(sentences[-1])
        or (results[-1:] == [closing[-1].value] and not _DIGRESSION.search(sentences[-1]))
    )
    places = (
        [each for each in mentions if each.mark == 2],
        [each for each in mentions if each.mark == 1],
        [each for each in mentions if each.is_bold and not each.is_working],
        closing if concludes else [],
        mentions,
    )
    found = next(filter(None, places), [])
    operands = {each.value for each in closing if each.is_working} if concludes else set()
    found = [each for each in found if each.is_result or not (each.is_working or each.value in operands)] or found
    found = [each for each in found if each.value not in given] or found
    if not found or any(each.is_scaled for each in found) or any(map(_DOUBT.search, sentences[found[-1].sentence :])):
        return set()
    hedged = {each.sentence for each in found if _HEDGE.search(sentences[each.sentence])}
    later = range(found[-1].sentence, len(sentences))
    is_asked = sentences[later[0]].endswith("?")  # then what follows may be the reply to it
    retracted = next((at for at in later if is_asked or _RETRACTION.search(sentences[at])), len(sentences))
    rivals = [each for each in mentions if each.sentence in hedged or each.sentence >= retracted]
    return {each.value for each in (*found, *(each for each in rivals if not each.is_working))}


def stated_texts(reply: str) -> list[str]:
    """Readings of the reply's one answer: all of it, and what it marks, or puts in bold, or says that something is."""
    sentences = _sentences(reply)
    whole = " ".join(sentences)
    marked = [(each, each[found.end() :]) for each in sentences if (found := _MARK.search(each))]
    bold = [(each, text) for each in sentences for text in _BOLD.findall(each) if not _is_heading(each, text)]
    said = [(whole, found[1])] if len(sentences) == 1 and (found := _COPULA.fullmatch(whole)) else []
    readings = [whole]
    for place in [marked] if marked else [bold, said]:
        if len({text for _, text in place}) == 1 and not _RETRACTION.search(whole):
            sentence, text = place[0]
            rest = sentence.replace(text, "")
            if not any(doubt.search(rest) for doubt in (_DENIAL, _REFUTED, _HEDGE)):
                readings += [text, *_BOLD.findall(text)[:1] * text.startswith(_OPEN)]
    return [each.replace(_OPEN, "").replace(_CLOSE, "") for each in readings]


def _is_heading(sentence: str, bold: str) -> bool:
    return bold.endswith(":") or f"{bold}{_CLOSE}:" in sentence


def _respelt(text: str) -> str:
    return _TEX_FRACTION.sub(r"\1/\2", re.sub("[−–]", "-", text).replace("{,}", ","))


def _value(number: str) -> Decimal:
    above, _, below = re.sub("[,$€£]", "", number).partition("/")
    return Decimal(above) / Decimal(below) if below else Decimal(above)


def _sentences(reply: str) -> list[str]:
    """A reply's sentences.

    Without the Markdown, but for bold text. `\\boxed{}` and GSM8K's `####` are spelt as a final answer.
    """
    text = _respelt(reply[-MAX_CHARS:]).replace(_OPEN, "").replace(_CLOSE, "")
    text = _BOXED.sub(r"\nFinal answer: \1\n", _LAST_LINE_MARK.sub("\nFinal answer: ", text))
    text = _MARK.sub(lambda found: " ".join(found[0].split()) + " ", "".join(_rendered(text)))  # it may end a line
    return [each.strip() for each in _SENTENCE.split(text) if re.search(r"\w", each)]


def _rendered(markdown: str) -> Iterator[str]:
    from markdown_it import MarkdownIt

    blocks = MarkdownIt("commonmark", {"html": False}).parse(markdown)
    is_list = sum(block.type == "list_item_open" for block in blocks) > 1
    marks = {"strong_open": _OPEN, "strong_close": _CLOSE, "softbreak": "\n", "hardbreak": "\n"}
    for block in blocks:
        if block.type == "list_item_open" and block.info and not is_list:  # "84." is an answer, and no list
            yield f"{block.info}. "
        elif block.content:
            for token in block.children or [block]:  # emphasis keeps its marks, since 2*3*4 is not 234
                yield marks.get(token.type) or token.content or token.markup
            yield "\n"


def _mentions(at: int, sentence: str) -> Iterator[_Mention]:
    """The sentence's numbers, less those that it denies and those in the name of a step or in an id."""
    sentence = _NAME.sub(lambda found: " " * len(found[0]), sentence)
    mark = _MARK.search(sentence)
    bold = [found.span() for found in _BOLD.finditer(sentence) if not _is_heading(sentence, found[1])]
    bracketed = [found.span() for found in _BRACKETED.finditer(sentence)]
    breaks = [0, *(found.end() for found in _CLAUSE.finditer(sentence)), len(sentence)]
    for start, end in pairwise(breaks):
        numbers = list(NUMBER.finditer(sentence, start, end))
        denial, refuted = _DENIAL.search(sentence, start, end), _REFUTED.search(sentence, start, end)
        result = _result(sentence, start, end, numbers)
        for found in numbers:
            place = found.start()
            if not (refuted or (denial and denial.start() < place)):
                yield _Mention(
                    _value(found[0]),
                    at,
                    mark=0 if not mark or place < mark.end() else 2 if mark[1] else 1,
                    is_bold=any(left < place < right for left, right in bold),
                    is_working=result not in (None, found) or any(left < place < right for left, right in bracketed),
                    is_result=found is result,
                    is_scaled=bool(_SCALE.match(sentence, found.end())) or sentence.endswith(_ROOT, 0, place),
                )


def _result(sentence: str, start: int, end: int, numbers: list[re.Match[str]]) -> re.Match[str] | None:
    """In a clause that is an equation, the number that has a side to itself."""
    first, last = sentence.find("=", start, end), sentence.rfind("=", start, end)
    sides = [each for each in numbers if each.start() > last], [each for each in numbers if each.start() < first]
    return next((side[0] for side in sides if len(side) == 1), None) if first >= 0 else None
