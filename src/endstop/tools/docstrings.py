"""Moves the descriptions of arguments from a docstring, in Google, NumPy, Sphinx or Epydoc style, into a schema."""

import re

from endstop.core.codec import Json

_TITLE = r"(?:(?:Keyword|Other) )?(?:Args|Arguments|Parameters|Params)"
# The parser cannot write back what it has read, so the sections are found here and the rest stays as it was written.
_ON_ARGUMENTS = re.compile(
    rf"^{_TITLE}:[ \t]*\n(?P<google>(?:[ \t]+.*\n|\n)+)"
    rf"|^{_TITLE}[ \t]*\n-{{3,}}[ \t]*\n(?P<numpy>(?:(?!.*\n-{{3,}}).*\n)+)"
    r"|^[:@](?:param|parameter|arg|argument|key|keyword|type) .*\n(?:[ \t]+.*\n)*",
    re.MULTILINE,
)


def split_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The docstring without its section on arguments, and each argument's description."""
    described: dict[str, str] = {}

    def taken(section: re.Match[str]) -> str:
        import docstring_parser

        title = {"google": "Args:\n", "numpy": "Parameters\n----------\n"}.get(section.lastgroup or "", "")
        try:
            entries = docstring_parser.parse(f"Tool.\n\n{title}{section[section.lastgroup or 0]}").params
        except docstring_parser.ParseError:
            return section[0]
        described.update(
            (name.strip(), each.description)
            for each in entries
            for name in each.arg_name.split(",")
            if each.description
        )
        return "" if entries or not title else section[0]

    rest = _ON_ARGUMENTS.sub(taken, docstring + "\n")
    return (rest.strip(), described) if described else (docstring, {})


def with_descriptions(schema: dict[str, Json], described: dict[str, str]) -> dict[str, Json]:
    """`schema` with a description for each property that has none of its own."""
    if not described:
        return schema
    properties = {
        name: {"description": described[name]} | each if described.get(name) else each
        for name, each in schema["properties"].items()
    }
    return schema | {"properties": properties}
