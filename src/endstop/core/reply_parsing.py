"""Reads what a model wrote: the JSON, the code or the plain words in a reply that may be Markdown, with a preamble.

Nothing is repaired or guessed. A reply with no reading, or with two, raises `UnreadableReply`.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from string import ascii_letters
from typing import TYPE_CHECKING

from endstop.core.codec import MAX_DEPTH, Json, jsonable, loads, unique_keys_hook
from endstop.core.errors import CodecError, UsageError

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_VALUES = 200  # places in one reply at which JSON may begin
MAX_NESTING = MAX_DEPTH // 2  # the journal has wrapping of its own to add

_THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)
_LINE_END = re.compile(r"\r\n?")
_SURELY_JSON = re.compile(r"""\{\s*["']|\[\s*[{"]""")
_MAYBE_JSON = re.compile(rf"{_SURELY_JSON.pattern}|\{{\s*\}}|\[\s*(?:[-\d\[\]]|true|false|null)")
_BULLET = re.compile(r"^\s*(?:[-*+]|\d+[.)])\s*")
_GOES_ON = re.compile(r"\s*[,}\]]")
# English signs that a model does not stand by what it shows. They only ever have it asked again.
_REFUSAL = re.compile(
    r"\bI(?: (?:won['’]t|will not|refuse|decline|can['’]t|cannot|couldn['’]t|could not)|(?:['’]m| am) unable)\b"
)
_EXAMPLE = re.compile(r"\b(?:for example|for instance|a template|(?:might|could|would) look)\b", re.IGNORECASE)
_RETRACTION = re.compile(r"(?:^|[.!?] )[\s*_]*(?:But|Wait|Actually|Oops|Correction)\b", re.MULTILINE)
_JSON_LANGUAGES = ("", "json", "jsonc", "json5", "js", "javascript", "text")
_MARKS = " \t*_`"
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


class UnreadableReply(UsageError):
    """A reply is not of the form that was asked for. The message is meant for the model, which may try again."""


class NoJson(UnreadableReply):
    """A reply gives no JSON at all, whole or broken."""


@dataclass(frozen=True)
class CodeBlock:
    """A fenced block. `lines` are its lines in the reply, with the fences. `quoted` is for one in a block quote."""

    language: str
    code: str
    lines: range
    closed: bool
    quoted: bool


def code_blocks(reply: str) -> list[CodeBlock]:
    """The fenced blocks, in order. One that is not `closed` may be half a program."""
    found, quotes = [], 0
    for token in _markdown().parse(reply):
        quotes += {"blockquote_open": 1, "blockquote_close": -1}.get(token.type, 0)
        if token.type == "fence" and token.map:
            lines, code = range(*token.map), token.content
            closed = len(lines) == code.count("\n") + 2 and code[-1:] in ("", "\n")
            if not closed and code.rstrip().endswith(token.markup):  # models close a fence on the code's last line
                code, closed = code.rstrip().removesuffix(token.markup), True
            language = "".join(token.info.lower().split()[:1])
            found.append(CodeBlock(language, code.strip("\n"), lines, closed, quotes > 0))
    return found


def list_items(reply: str) -> list[str]:
    """The items of a reply's list, each with all that is indented under it. With two lists, or none, there are none."""
    lines = (text := _visible(reply)).split("\n")
    tokens = _markdown().parse(text)
    if sum(token.type.endswith("_list_open") and not token.level for token in tokens) != 1:
        return []
    items = [lines[slice(*it.map)] for it in tokens if it.type == "list_item_open" and it.level == 1 and it.map]
    return [without_emphasis("\n".join([_BULLET.sub("", first), *map(str.strip, rest)])) for first, *rest in items]


def labelled(reply: str, label: str) -> list[str]:
    """What follows each `label:` that begins a line or a sentence, outside code and quotes. `label` is a pattern.

    A value runs up to the next such label, unless it is emphasised or a heading: then it ends with its line.
    """
    text = _visible(reply)
    in_code = {at for block in code_blocks(text) for at in block.lines}
    finder = re.compile(rf"(?:^[ \t#]*(?:[-*+] )?|(?<=[.!?] ))(?:{label}):[ \t]*", re.IGNORECASE)
    values: list[list[str]] = []
    is_open = False
    for at, line in enumerate(text.split("\n")):
        is_own = ":" in line and at not in in_code and not line.startswith(">")
        if is_own and (found := finder.search(bare := without_emphasis(line))):
            values.append([value := bare[found.end() :]])
            is_open = not (value and (line.rstrip(" .").endswith("**") or line.startswith("#")))
        elif is_open:
            values[-1].append(line)
    return [value for lines in values if (value := _unemphasised("\n".join(lines).strip()))]


def plain_text(markdown: str) -> str:
    """The text without its emphasis, code marks and link targets. The stars of `2*3*4` stay."""
    return _flattened(_markdown().parseInline(markdown)[0].children or [], verbatim=False)


def without_emphasis(markdown: str) -> str:
    """The text without the stars of bold and italics, and otherwise as it was. One with a code block is left whole."""
    if "*" not in markdown or code_blocks(markdown):
        return markdown.strip()
    return _flattened(_emphasis().parseInline(markdown)[0].children or [], verbatim=True)


def read_json(reply: str, schema: dict[str, Json] | None = None) -> Json:
    """The one JSON value that a reply gives. `schema` says what type to look for; the caller validates the value.

    Without a schema, that is an object or an array. Where the schema allows a string, a reply without JSON is one.
    """
    text = _visible(reply)
    wanted = {"object", "array"} if schema is None else json_types(schema)
    whole = _values(text) or _values(_unfenced(text))
    if whole and (_type(whole[0]) in wanted or not wanted & {"string", "label"}):
        return whole[0]
    if "string" in wanted:
        return text
    given, mentioned = _containers(text, wanted)
    if not given and wanted - {"object", "array"}:
        given = _scalars(text, wanted)
    if not given:
        raise NoJson("The reply holds no JSON that stands by itself.")
    first = given[0]
    rivals = (
        [each for each in mentioned if isinstance(each, dict) and each.keys() & first] if type(first) is dict else []
    )
    if any(each != first for each in [*given, *rivals]):
        raise UnreadableReply("The reply holds JSON values that differ. Give only one.")
    return first


def refuses(prose: str) -> bool:
    """Whether the model says that it will not or cannot do something."""
    return bool(_REFUSAL.search(prose))


def retracts(prose: str) -> bool:
    """Whether a sentence may take back what came before it."""
    return bool(_RETRACTION.search(prose))


def json_types(schema: dict[str, Json]) -> set[str]:
    """The JSON types that a schema allows. An integer is a `number`, and a string from a fixed list is a `label`."""
    return set(_types(schema, schema.get("$defs", {})))


def _visible(reply: str) -> str:
    return _LINE_END.sub("\n", _THINKING.sub("", reply, count=1)).strip()


def _unemphasised(value: str) -> str:
    return value if "\n" in value else without_emphasis(value)


def _flattened(tokens: list["Token"], *, verbatim: bool) -> str:
    pieces = ["\n" if token.type.endswith("break") else token.content for token in tokens]
    opened = []
    for at, token in enumerate(tokens):
        if token.type == "code_inline" and verbatim:
            pieces[at] = f"{token.markup}{token.content}{token.markup}"
        elif token.type in ("em_open", "strong_open"):
            opened.append(at)
        elif token.type in ("em_close", "strong_close"):
            before = pieces[start - 1][-1:] if (start := opened.pop()) else ""
            if before.isalnum() or before == ")" or (verbatim and "_" in token.markup):  # as in 2*3*4 and __init__
                pieces[start] = pieces[at] = token.markup
    return "".join(pieces).strip()


@cache
def _emphasis() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("zero").enable(["emphasis", "backticks"])


@cache
def _markdown() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": False}).disable(["code", "reference"])  # models indent at will


def _types(schema: Json, definitions: dict[str, Json]) -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    if name := schema.get("$ref", "").rpartition("/")[2]:
        yield from _types(definitions.get(name), {key: it for key, it in definitions.items() if key != name})
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        for option in options:
            yield from _types(option, definitions)
    elif listed := [schema["const"]] if "const" in schema else schema.get("enum"):
        yield from ("label" if isinstance(each, str) else _type(each) for each in listed)
    else:
        named = schema.get("type") or (["object"] if "properties" in schema else [*_TYPES.values(), "number"])
        yield from ("number" if each == "integer" else each for each in ([named] if isinstance(named, str) else named))


def _type(value: Json) -> str:
    return _TYPES.get(type(value), "number")


_UNIQUE_KEYS = unique_keys_hook(lambda key: UnreadableReply(f"The JSON gives {key[:80]!r} more than once."))
_scanner = json.JSONDecoder(object_pairs_hook=_UNIQUE_KEYS, parse_int=str, parse_float=str)


def _decode(text: str, start: int) -> tuple[Json, int]:
    """The value that begins at `start`, and its end. Raises `JSONDecodeError` if none does."""
    try:
        end = _scanner.raw_decode(text, start)[1]
        return jsonable(loads(text[start:end]), depth=MAX_DEPTH - MAX_NESTING), end
    except (CodecError, RecursionError):
        raise UnreadableReply(f"Use finite numbers, and nest at most {MAX_NESTING} deep.") from None


def _values(text: str) -> list[Json]:
    """The value that is the whole text, or none."""
    try:
        if _scanner.raw_decode(text)[1] < len(text):
            return []
    except (json.JSONDecodeError, RecursionError):
        return []
    return [_decode(text, 0)[0]]


def _unfenced(text: str) -> str:
    blocks = code_blocks(text) if text.startswith(("```", "~~~")) else []
    is_whole = blocks and len(blocks[0].lines) > text.count("\n") and blocks[0].language in _JSON_LANGUAGES
    return blocks[0].code.strip() if is_whole else text


def _containers(text: str, wanted: set[str]) -> tuple[list[Json], list[Json]]:
    """The objects and arrays that the reply gives, and those that it only mentions or quotes."""
    given: list[Json] = []
    mentioned: list[Json] = []
    starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    for block in code_blocks(text):
        if block.language not in _JSON_LANGUAGES and block.language[0].isalpha() and block.code:
            start, end = starts[block.lines.start], starts[block.lines.stop]
            text = text[:start] + " " * (end - start - 1) + text[end - 1 :]
    at = 0
    for _ in range(MAX_VALUES):
        if not (found := _MAYBE_JSON.search(text, at)):
            return given, mentioned
        try:
            value, at = _decode(text, found.start())
        except json.JSONDecodeError as error:
            if _SURELY_JSON.match(found[0]):  # a part of broken JSON must not pass for the whole
                raise UnreadableReply(f"The JSON is not valid: {error}.") from None
            at = found.start() + 1
            continue
        if _type(value) not in wanted:
            continue
        if not _stands_alone(text, found.start(), at):
            mentioned.append(value)
        elif _is_disowned(text[: found.start()], text[at:]):
            raise UnreadableReply("The words around the JSON leave it unclear whether you mean it. Give it alone.")
        else:
            given.append(value)
    raise UnreadableReply(f"The reply holds more than {MAX_VALUES} pieces of JSON. Give only one.")


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Whether the JSON at this place is given as the reply, unlike `[1]` as a citation or an object in mid-sentence."""
    before = text[text.rfind("\n", 0, start) + 1 : start].strip(_MARKS).removesuffix("```json")
    after = text[end:].partition("\n")[0].strip(f"{_MARKS}.")
    if before.startswith(">") or _GOES_ON.match(text, end):
        return False
    if text[start] == "[":
        return before[-1:] in ("", ":") and not after
    return before[-1:] in ("", ":", ".", "!") or not after


def _is_disowned(before: str, after: str) -> bool:
    """Whether the words around a value refuse it, call it an example, take it back, or go on with its sentence."""
    lead = before.rstrip().rstrip(ascii_letters).rstrip("`~ \n").rpartition("\n")[2]  # the line before any fence
    after = after.lstrip("`~* \n")
    return refuses(f"{before}\n{after}") or bool(_EXAMPLE.search(lead)) or retracts(after) or after[:1].islower()


def _scalars(text: str, wanted: set[str]) -> list[Json]:
    """A number, a truth value or a label, if it is alone in a code block or in the last paragraph."""
    pieces = [block.code.strip() for block in code_blocks(text) if block.language in _JSON_LANGUAGES]
    last = plain_text(text.rpartition("\n\n")[2]).removesuffix(".")
    found = [value for piece in [*pieces, last] for value in _values(piece)]
    return found or ([last] if "label" in wanted else [])
