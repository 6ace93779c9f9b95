"""Reads a policy's `guards` section. The entries are data here: `endstop.guards` runs them, and no proof sees them."""

from typing import Any

from endstop.policy.document import Node
from endstop.policy.ir import Filter
from endstop.policy.regex import compile_pattern
from endstop.policy.signatures import Signatures

PLACES = ("input", "args", "result", "output")
ACTIONS = ("block", "redact", "ask")
FINDABLE = (
    *("card", "iban", "email", "phone", "secret", "control_token"),
    *("br_cpf", "ca_sin", "es_dni", "fr_nir", "gb_nhs", "in_aadhaar", "us_ssn"),
)
HARMS = ("crime", "harassment", "hate", "self_harm", "sexual", "violence")
BUILT_IN = "builtin"
MAX_ITEM_CHARS = 1_000

_COMMON = ("action", "role", "say")
_PLACED = (*_COMMON, "on", "tools")
# For each kind: the keys that may stand beside it, and where it looks unless told.
_KINDS = {
    "find": ((*_PLACED, "allow", "region"), PLACES),
    "words": ((*_PLACED, "allow"), PLACES),
    "patterns": ((*_PLACED, "allow"), PLACES),
    "topics": ((*_PLACED, "allow", "threshold"), ("input", "output")),
    "moderate": ((*_PLACED, "classifier", "threshold"), ("input", "output")),
    "grounded": ((*_PLACED, "allow"), ("output",)),
    "untrusted": (_COMMON, ("result",)),
}
KEYS = {*_KINDS, *(key for keys, _ in _KINDS.values() for key in keys)}


def read_filter(node: Node, tools: Signatures) -> Filter:
    """Read one entry of `guards`."""
    entry = node.entries(KEYS)
    kinds: list[Any] = [key for key in entry if key in _KINDS]
    if len(kinds) != 1:
        found = f"has {' and '.join(kinds)}" if kinds else "does not say what to look for"
        raise node.error(f"the guard {node.key!r} {found}. Give it exactly one of: {', '.join(_KINDS)}")
    kind = kinds[0]
    for key in entry.keys() - {kind, *_KINDS[kind][0]}:
        raise entry[key].error(f"`{key}` does not go with `{kind}`, which takes: {', '.join(_KINDS[kind][0])}")
    usual = "redact" if kind == "untrusted" else "block"
    action: Any = entry["action"].choice(ACTIONS) if "action" in entry else usual
    if "role" in entry and action != "ask":
        raise entry["role"].error("`role` says whom to ask, so it needs `action: ask`")
    classifier = _text(entry["classifier"]) if "classifier" in entry else BUILT_IN
    named = entry.get("tools", entry.get("untrusted"))
    examples = {name: _texts(each) for name, each in _topics(entry[kind]).items()} if kind == "topics" else {}
    return Filter(
        name=node.key,
        kind=kind,
        items=tuple(examples) or _sought(entry[kind], classifier),
        on=_places(entry, kind),
        action=action,
        tools=tuple(_tool(each, tools) for each in named.items()) if named else (),
        role=_text(entry["role"]) if "role" in entry else "operator",
        say=_text(entry["say"]) if "say" in entry else "",
        allow=_texts(entry["allow"]) if "allow" in entry else (),
        examples=examples,
        classifier=classifier,
        threshold=_threshold(entry["threshold"]) if "threshold" in entry else None,
        region=_text(entry["region"]).upper() if "region" in entry else "US",
        line=node.line,
    )


def _text(node: Node) -> str:
    if not 0 < len(text := node.text().strip()) <= MAX_ITEM_CHARS:
        raise node.error(f"{node.key} needs a text of 1 to {MAX_ITEM_CHARS} characters, not {len(text)}")
    return text


def _texts(node: Node) -> tuple[str, ...]:
    return tuple(map(_text, node.items()))


def _topics(node: Node) -> dict[str, Node]:
    if not (node.is_mapping and (topics := node.entries())):
        raise node.error("`topics` gives each topic some example sentences, as in `medicine: [What dose is safe?]`")
    return topics


def _sought(node: Node, classifier: str) -> tuple[str, ...]:
    harms = HARMS if classifier == BUILT_IN else None  # another classifier has labels of its own
    options = {"find": FINDABLE, "grounded": ("figures", "ids"), "moderate": harms}.get(node.key)
    for item in node.items():
        if options:
            item.choice(options)
        elif node.key == "words" and not any(map(str.isalnum, _text(item))):
            raise item.error(f"{item.text()!r} has no letter or digit, so it is no word. Put it under `patterns`")
        elif node.key == "patterns":
            try:
                if compile_pattern(_text(item))(""):
                    raise item.error("this pattern matches the empty text. Write + in place of *")
            except ValueError as error:
                raise item.error(f"this is no RE2 pattern: {error}. RE2 has no look-around or back-reference") from None
    return _texts(node)


def _places(entry: dict[str, Node], kind: str) -> tuple[Any, ...]:
    possible = ("args", "output") if kind == "grounded" else PLACES
    of_tools = tuple(place for place in possible if place in ("args", "result"))
    if "on" not in entry:
        return of_tools if "tools" in entry else _KINDS[kind][1]
    places = tuple(dict.fromkeys(item.choice(possible) for item in entry["on"].items()))
    if "tools" in entry and set(of_tools).isdisjoint(places):
        raise entry["tools"].error(f"`tools` has no effect unless `on` holds {' or '.join(of_tools)}")
    return places


def _tool(node: Node, tools: Signatures) -> str:
    """A pattern or a listed tool, even under `others: allow`: a mistyped name would leave the real one unguarded."""
    if tools.may_match(node.text()):
        return node.text()
    if not tools:
        raise node.error(f"the tool {node.text()!r} needs an entry under the policy's `tools`")
    return str(node.choice(tools))


def _threshold(node: Node) -> float:
    try:
        if 0 < (threshold := float(node.text())) <= 1:
            return threshold
    except ValueError:
        pass
    raise node.error(f"threshold is a number above 0 and at most 1, such as 0.6, not {node.text()!r}")
