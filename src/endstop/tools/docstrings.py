"""Moves the descriptions of arguments from a docstring, in Google, NumPy, Sphinx or Epydoc style, into a schema."""

from endstop.core.codec import Json


def split_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The docstring without its section on arguments, and each argument's description."""
    if "\n" not in docstring:
        return docstring, {}
    import docstring_parser

    try:
        parsed = docstring_parser.parse(docstring)
    except docstring_parser.ParseError:
        return docstring, {}
    entries = [each for each in parsed.params if each.args[0] not in ("attribute", "receives")]
    if not entries:
        return docstring, {}
    parsed.meta = [each for each in parsed.meta if each not in entries]
    described = {name.strip(): each.description or "" for each in entries for name in each.arg_name.split(",")}
    return docstring_parser.compose(parsed).strip(), described


def with_descriptions(schema: dict[str, Json], described: dict[str, str]) -> dict[str, Json]:
    """`schema` with a description for each property that has none of its own."""
    if not described:
        return schema
    properties = {
        name: {"description": described[name]} | each if described.get(name) else each
        for name, each in schema["properties"].items()
    }
    return schema | {"properties": properties}
