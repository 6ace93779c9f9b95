"""A YAML file as source text with line numbers. No scalar is converted and no tag is obeyed."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from endstop.core.errors import PolicyError, suggestion
from endstop.core.files import open_to_read
from endstop.policy.syntax import Invalid, comments

MAX_BYTES = 1_000_000
MAX_ENTRIES = 50_000
MAX_ITEMS = 10_000
MAX_EXPANDED_CHARS = 5_000_000

_YAML_HINT = (
    "YAML trips over brackets inside {...}, a leading quote, `: ` and ` #`. "
    "Write the entry in block style, one key to a line, or put the text on its own lines after `>-`."
)
_BLOCKS = ("before", "after")
_STATEMENTS_HINT = "For several statements, write `{}: |` and put one on each line below it"
# YAML would drop a lone `!` without a word, and so turn `! called(x)` into its opposite.
_TAGGED = re.compile(r"(&\S+\s+)?!(?!!(str|int|float|bool|null)\s)")


def read_text(path: Path) -> str:
    try:
        with open_to_read(path) as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise PolicyError(f"{path}: the file is larger than {MAX_BYTES} bytes. Is it the right one?")
        # YAML and JSON tell UTF-8, UTF-16 and UTF-32 apart by the same rule.
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise PolicyError(f"{path}: cannot read it: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise PolicyError(f"{path}:{line}: this is not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None


def _explain_yaml(problem: str, nearby: list[str]) -> str:
    if any("\xa0" in line for line in nearby):
        return "not valid YAML: there is a no-break space on this line or the one above. Use an ordinary space."
    if nearby and nearby[-1].startswith("```"):
        return "not valid YAML: this is a Markdown fence. Remove it."
    if "another document" in problem:
        return "a second YAML document begins here, and a policy is one. Remove this `---`."
    if "\\t" in problem:
        return f"not valid YAML: {problem}. Indent with spaces, not tabs."
    if "<block mapping start>" in problem:
        return "not valid YAML: this key is indented unlike those beside it. Line it up with them."
    return f"not valid YAML: {problem}. {_YAML_HINT}"


class Document:
    """A parsed YAML file."""

    def __init__(self, source: str, path: str) -> None:
        from ruamel.yaml import YAML
        from ruamel.yaml.error import YAMLError

        self.path, self.source, self.lines = path, source, source.split("\n")
        self.entries_read = self.chars_read = 0
        if len(source) > MAX_BYTES:
            raise PolicyError(f"{path}: the text is longer than {MAX_BYTES} characters.")
        reader = YAML(typ="base", pure=True)
        reader.max_depth = 30
        reader.composer.warn_double_anchors = False  # valid YAML: an alias means the latest anchor of its name
        try:
            top = reader.compose(source)
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            line = mark.line + 1 if mark else source[: getattr(error, "position", 0)].count("\n") + 1
            problem = getattr(error, "problem", None) or str(error).splitlines()[0]
            raise self.error(line, _explain_yaml(problem, self.lines[max(0, line - 2) : line])) from None
        except (RecursionError, AssertionError, ValueError):
            raise self.error(1, "not valid YAML 1.2, or nested too deeply.") from None
        if top is None:
            raise self.error(1, "the file is empty. Begin it with `endstop: 1` and `name: ...`.")
        self.root = Node(self, top, "the file", 1)

    def error(self, line: int, text: str) -> PolicyError:
        line = max(1, min(line, len(self.lines)))
        quoted = self.lines[line - 1].strip()[:200]
        text = text.strip() if text.strip().endswith((".", "?")) else f"{text.strip()}."
        return PolicyError(f"{self.path}:{line}: {text}" + (f"\n    {line} | {quoted}" if quoted else ""))


@dataclass(frozen=True)
class Node:
    """A value in the document, with the key that it stands under and that key's line."""

    document: Document
    raw: Any
    key: str
    line: int

    def error(self, text: str) -> PolicyError:
        return self.document.error(self.line, text)

    @property
    def is_mapping(self) -> bool:
        return bool(self.raw.id == "mapping")

    def text(self) -> str:
        if self.raw.id != "scalar":
            hint = _STATEMENTS_HINT.format(self.key) if self.key in _BLOCKS else _YAML_HINT
            raise self.error(f"{self.key} must be text, but YAML reads it as a {self.raw.id}. {hint}")
        if _TAGGED.match(self.document.source, self.raw.start_mark.index, self.raw.end_mark.index):
            raise self.error(f"YAML reads the start of {self.key} as a tag. For negation, write `not`")
        self.document.chars_read += len(self.raw.value)
        if self.document.chars_read > MAX_EXPANDED_CHARS:
            raise self.error(f"with its anchors expanded, the file has more than {MAX_EXPANDED_CHARS} characters")
        return str(self.raw.value)

    def choice(self, options: Collection[str]) -> Any:
        if (text := self.text()) not in options:
            raise self.error(f"{self.key} cannot be {text!r}. {suggestion(text, options)}")
        return text

    def items(self) -> list[Node]:
        """A list's items. A lone value counts as a list of one."""
        if self.raw.id != "sequence":
            return [self]
        if not 0 < len(self.raw.value) <= MAX_ITEMS:
            raise self.error(f"{self.key} must list from 1 to {MAX_ITEMS} items, not {len(self.raw.value)}")
        return [Node(self.document, raw, self.key, raw.start_mark.line + 1) for raw in self.raw.value]

    def entries(self, allowed: Collection[str] | None = None) -> dict[str, Node]:
        """A mapping's entries. Nothing at all counts as an empty mapping."""
        found = self._merged(())
        for key, node in found.items():
            if allowed is not None and key not in allowed:
                raise node.error(f"unknown key {key!r} in {self.key}. {suggestion(key, allowed)}")
        return found

    def _merged(self, merging: tuple[Any, ...]) -> dict[str, Node]:
        if self.raw.id == "scalar" and self.raw.value in ("", "~", "null"):
            return {}
        if not self.is_mapping or self.raw in merging or len(merging) > 30:
            raise self.error(f"{self.key} must be a mapping, with one `name: value` to a line")
        inherited: dict[str, Node] = {}
        own: dict[str, Node] = {}
        merge: Node | None = None
        for raw_key, raw in self.raw.value:
            self.document.entries_read += 1
            if self.document.entries_read > MAX_ENTRIES:
                raise self.error(f"with its anchors expanded, the file has more than {MAX_ENTRIES} entries")
            line = raw_key.start_mark.line + 1
            key = Node(self.document, raw_key, "a key", line).text()
            merges = key == "<<" and not raw_key.style  # in quotes, it is a name like any other
            if twin := merge if merges else own.get(key):
                raise self.document.error(line, f"{key!r} is already on line {twin.line}. Rename or remove one")
            if not key.strip():
                raise self.document.error(line, f"an entry of {self.key} has no name. Put one before the `:`")
            if merges:
                merge = Node(self.document, raw, key, line)
            else:
                own[key] = Node(self.document, raw, key, line)
        if merge:
            for base in merge.raw.value if merge.raw.id == "sequence" else [merge.raw]:
                inherited = Node(self.document, base, "<<", merge.line)._merged((*merging, self.raw)) | inherited
        return inherited | own

    @contextmanager
    def reading(self) -> Iterator[str]:
        """Gives the text, and turns what is `Invalid` in it into an error with file and line."""
        text = self.text()
        self._check_comments(text)
        try:
            yield text
        except Invalid as error:
            first = self.raw.start_mark.line + (2 if self.raw.style in ("|", ">") else 1)
            said = str(error).strip().rstrip(".")
            hint = self._yaml_cause() if error.is_syntax else ""
            raise self.document.error(first + error.line - 1, f"{said}. {hint}" if hint else said) from None

    @property
    def _joined_lines(self) -> list[str]:
        """The lines of the file that YAML joined into this text, if it joined any."""
        lines = self.document.lines[self.raw.start_mark.line : self.raw.end_mark.line + 1]
        return lines if len(lines) > 1 and self.raw.style != "|" else []

    def _check_comments(self, text: str) -> None:
        """Refuse a comment in text whose lines YAML joined.

        Once lines are joined, a comment swallows the conditions below it, and what is left may still parse.
        """
        lines = self._joined_lines
        for comment in comments(text) if lines and "#" in text else ():
            if not any(comment in line for line in lines):
                raise self.error(
                    f"YAML joins the lines of {self.key}, so its `#` comment would hide those below. "
                    "Write `|` in place of `>-` or quotes, or move the comment above the entry"
                )

    def _yaml_cause(self) -> str:
        """What YAML may have done to a text that does not parse."""
        rest = "".join(self.document.lines[self.raw.end_mark.line :][:1])[self.raw.end_mark.column :].lstrip()
        if not self.raw.style and rest.startswith("#"):
            return "YAML drops everything after ` #`; to keep it, put the text after `>-`"
        if not self.raw.style and rest.startswith(","):
            return "Inside {...}, YAML ends a text at a comma. Write the entry in block style, one key to a line"
        return _STATEMENTS_HINT.format(self.key) if self.key in _BLOCKS and self._joined_lines else ""
