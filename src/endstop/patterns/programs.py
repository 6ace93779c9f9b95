"""What the patterns in which the model writes Python have in common: reading its code, and showing it the tools."""

import re
from collections.abc import Iterable, Sequence
from textwrap import dedent

from endstop.core.codec import Json
from endstop.core.messages import Message, Text
from endstop.core.model import ToolSpec
from endstop.core.reply_parsing import CodeBlock, code_blocks, refuses
from endstop.patterns.graph_notes import GraphNotes
from endstop.sandbox.execution import Execution, function_name

_PYTHON = ("python", "python3", "py")
_DEFINED = re.compile(r"^def (\w+)", re.MULTILINE)
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


def python_blocks(text: str, languages: Sequence[str] = _PYTHON) -> list[CodeBlock]:
    """The Python blocks outside block quotes.

    One that is never closed may be half a program, so it raises `ValueError`.
    """
    found = [block for block in code_blocks(text) if block.language in languages and not block.quoted]
    if not all(block.closed for block in found):
        raise ValueError("The block of code has no closing ```.")
    return found


def program_in(text: str) -> str:
    """The first block of a reply that was asked for code alone, or else all of it. Raises `ValueError` if in doubt."""
    if not (blocks := python_blocks(text) or python_blocks(text, [""])):
        return text
    first, *later = dict.fromkeys(dedent(block.code) for block in blocks)
    if any(set(_DEFINED.findall(first)) & set(_DEFINED.findall(code)) for code in later):
        raise ValueError("The reply holds two versions of the program. Give only one.")
    if refuses("\n".join(prose_lines(text, blocks))):
        raise ValueError("The words around the code leave it unclear whether you mean it. Give the code alone.")
    return first


def prose_lines(text: str, blocks: Sequence[CodeBlock]) -> list[str]:
    """The lines of a reply that are neither blank nor in these blocks."""
    lines = enumerate(text.split("\n"))
    return [line for at, line in lines if line.strip() and not any(at in block.lines for block in blocks)]


def signatures(tools: Iterable[ToolSpec]) -> str:
    """Each tool as a Python function, with its parameters' types and descriptions."""
    lines = []
    for spec in tools:
        parameters, notes, required = [], [spec.description], spec.parameters.get("required", ())
        for name, schema in spec.parameters.get("properties", {}).items():
            known = schema if isinstance(schema, dict) else {}
            default = "" if name in required else f" = {known.get('default')!r}"
            parameters.append(f"{name}: {_annotation(known, spec.parameters.get('$defs', {}))}{default}")
            notes += [f"{name}: {known['description']}"] if "description" in known else []
        lines.append(f"{function_name(spec.name)}({', '.join(parameters)})  # {' '.join(' '.join(notes).split())}")
    return "\n".join(lines) or "(none)"


def _annotation(schema: Json, definitions: dict[str, Json]) -> str:
    """A schema as a Python type. An object is shown as the dict that a program must pass."""
    if not isinstance(schema, dict):
        return "object"
    if name := schema.get("$ref", "").rpartition("/")[2]:  # each once on a path, since one may refer to itself
        others = {key: each for key, each in definitions.items() if key != name}
        return _annotation(definitions.get(name, {"type": "object"}), others)
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return " | ".join(map(repr, values))
    kind = schema.get("type")
    typed = [schema | {"type": each} for each in kind] if isinstance(kind, list) else []
    if options := typed or schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(dict.fromkeys(_annotation(option, definitions) for option in options))
    if fields := schema.get("properties"):
        marks = {key: "" if key in schema.get("required", ()) else " (optional)" for key in fields}
        return "{" + ", ".join(f"{key!r}: {_annotation(fields[key], definitions)}{marks[key]}" for key in fields) + "}"
    if kind == "object":
        return f"dict[str, {_annotation(schema.get('additionalProperties'), definitions)}]"
    if kind == "array":
        items = schema.get("prefixItems") or [schema.get("items")]
        return f"list[{', '.join(_annotation(item, definitions) for item in items)}]"
    return _TYPES.get(str(kind), "object") + (f" ({schema['format']})" if "format" in schema else "")


def from_program(text: str) -> Message:
    """What a program gave, as a message. It may hold a tool's words, so it is not trusted."""
    return Message("user", (Text(text, source="program", trusted=False),))


async def record_program(graph: GraphNotes, number: int, code: str, done: Execution) -> None:
    status = "passed" if done.ok else "failed"
    await graph.add(number, [number - 1] if number else [], code, status=status, result=done.text)
