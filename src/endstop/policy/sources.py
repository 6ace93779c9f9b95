"""The files of a policy: the top one and those that it includes, from disk or from a stored copy of their text."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from endstop.core.codec import dumps, loads
from endstop.core.errors import CodecError, PolicyError, suggestion
from endstop.policy.document import MAX_BYTES, Document, Node, read_text

MAX_FILES = 50
MAX_TOTAL_CHARS = 2 * MAX_BYTES
BUILTIN = "builtin:"

_TOP = ""
_BUILTIN_FOLDER = Path(__file__).with_name("builtin")
_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True, eq=False)
class Source:
    """One file. `name` is its path from the top file's folder, so a policy is the same wherever it is kept."""

    name: str
    document: Document
    includes: tuple[Source, ...]


def from_disk(text: str, path: str) -> list[Source]:
    """The files, each after those that it includes. The top one, whose `text` is given, is last."""

    return _collect(text, path, lambda name: read_source(name, Path(path).parent))


def read_source(name: str, folder: Path = Path()) -> str:
    """The text of a file in `folder`, or of `builtin:NAME`."""
    if not name.startswith(BUILTIN):
        return read_text(folder / name)
    shipped = {f"{BUILTIN}{file.stem}": file for file in _BUILTIN_FOLDER.glob("*.yaml")}
    if name not in shipped:
        raise PolicyError(f"Endstop ships no {name}. {suggestion(name, shipped)}")
    return read_text(shipped[name])


def whole_text(sources: list[Source]) -> str:
    """The files' texts as one.

    A lone file's own text. Several are a JSON array of names and texts, which no policy can be mistaken for.
    """
    if len(sources) == 1:
        return sources[0].document.source
    return dumps([[source.name, source.document.source] for source in sources])


def from_whole_text(text: str, path: str) -> list[Source]:
    """The files that `whole_text` holds."""
    try:
        files = dict(loads(text)) if text.startswith("[") else {_TOP: text}
        if _TOP not in files or not all(isinstance(each, str) for each in files.values()):
            raise ValueError
    except (CodecError, TypeError, ValueError):
        raise PolicyError(f"{path}: this is not the `whole_text` of a policy. Was it cut or edited?") from None

    def read(name: str) -> str:
        if name not in files:
            raise PolicyError("the stored text does not hold it. Store the policy's `whole_text`, not its `source`")
        return str(files[name])

    return _collect(files[_TOP], path, read)


def _collect(text: str, path: str, read: Callable[[str], str]) -> list[Source]:
    done: dict[str, Source] = {}
    sizes: list[int] = []

    def visit(name: str, text: str, chain: tuple[str, ...]) -> None:
        shown = path if name == _TOP else name if name.startswith(BUILTIN) else str(Path(path).parent / name)
        document = Document(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), shown)
        section = document.root.entries().get("include")
        named = {_resolve(node, name): node for node in (section.items() if section and section.raw.value else ())}
        for included, node in named.items():
            if included in chain:
                loop = " -> ".join((Path(path).name, *chain, included))
                raise node.error(f"a policy cannot include itself: {loop}. Move what they share to a file of its own")
            if included in done:
                continue
            try:
                sizes.append(len(text := read(included)))
            except PolicyError as error:
                raise node.error(f"cannot include {included}: {error}") from None
            if len(sizes) > MAX_FILES or sum(sizes) > MAX_TOTAL_CHARS:
                raise node.error(f"a policy includes at most {MAX_FILES} files, of {MAX_TOTAL_CHARS} characters in all")
            visit(included, text, (*chain, included))
        done[name] = Source(name, document, tuple(done[included] for included in named))

    visit(_TOP, text, ())
    return list(done.values())


def _resolve(node: Node, including: str) -> str:
    if (name := node.text().strip()).startswith(BUILTIN):
        return name
    if including.startswith(BUILTIN) or Path(name).is_absolute() or "\0" in name or not name.endswith(_SUFFIXES):
        raise node.error(f"cannot include {name!r}. Give the relative path of a .yaml file, or `builtin:NAME`")
    return posixpath.normpath(posixpath.join(posixpath.dirname(including), name))
