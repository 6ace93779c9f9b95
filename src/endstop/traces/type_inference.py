"""The narrowest policy type that holds every value seen, and every value that a JSON Schema allows."""

import re
from decimal import Decimal

from endstop.core.codec import Json, dumps
from endstop.policy.values import parse_time

MAX_DEPTH = 5  # anything deeper is left undeclared, and passes through untouched
MAX_FIELDS = 40  # an object with more keys is taken to be a map
MAX_RECORDS = 100

_SCALARS = {bool: "bool", int: "int", float: "decimal", Decimal: "decimal"}
_SCHEMA_SCALARS = {"boolean": "bool", "integer": "int", "number": "decimal", "string": "str"}
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?", re.ASCII)
_FIELD = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,60}")
_ID_LIKE = re.compile(r"\d{3}")
_MEASURE = re.compile(r"amount|price|cost|balance|fee|rate|score|weight", re.IGNORECASE)


class Shape:
    """What some values have in common.

    `kinds` holds scalar types' names, `list`, `object` and `null`; `any` stands for what cannot be declared.
    """

    def __init__(self, depth: int = 0) -> None:
        self.kinds: set[str] = set()
        self.fields: dict[str, Shape] = {}
        self._depth = depth
        self._item: Shape | None = None  # of a list
        self._entry: Shape | None = None  # of an object, taken as a map
        self._choices: list[str] = []
        self._objects = 0
        self._is_map = False
        self._declared = False

    def see(self, value: Json) -> None:
        if type(value) is str:
            time = _DATE.fullmatch(value)
            kind = "datetime" if time and time[1] else "date"
            self.kinds.add(kind if time and parse_time(value, kind) else "str")
            if value not in self._choices:
                self._choices = []
        elif type(value) not in (list, dict):
            self.kinds.add("null" if value is None else _SCALARS[type(value)])
        elif self._depth >= MAX_DEPTH:
            self.kinds.add("any")
        elif type(value) is list:
            item = self._list_of()
            for each in value:
                item.see(each)
        else:
            for name, field in self._object_with(value).items():
                field.see(value[name])
            self._entry = self._entry or Shape(self._depth + 1)
            for each in value.values():
                self._entry.see(each)

    def _list_of(self) -> "Shape":
        self.kinds.add("list")
        self._item = self._item or Shape(self._depth + 1)
        return self._item

    def _object_with(self, names: dict[str, Json]) -> dict[str, "Shape"]:
        """The shapes of these fields. A field that any object lacks may be `None`."""
        self.kinds.add("object")
        for name in self.fields.keys() - names.keys():
            self.fields[name].kinds.add("null")
        for name in [name for name in names if name not in self.fields]:
            if len(self.fields) >= MAX_FIELDS or not _FIELD.fullmatch(name) or _ID_LIKE.search(name):
                self._is_map = True  # its keys are data, and must not be copied into a policy
            else:
                self.fields[name] = Shape(self._depth + 1)
                self.fields[name].kinds.update(["null"] if self._objects else [])
        self._objects += 1
        return {name: field for name, field in self.fields.items() if name in names}

    def allow(self, schema: Json, root: Json, hops: int = 0) -> None:
        if type(schema) is not dict or self._depth >= MAX_DEPTH or hops > MAX_DEPTH:
            self.kinds.add("any")
        elif type(schema.get("$ref")) is str:
            target = root
            for part in schema["$ref"].split("/")[1:]:
                target = target.get(part) if type(target) is dict else None
            self.allow(target, root, hops + 1)
        elif type(options := schema.get("anyOf") or schema.get("oneOf")) is list:
            for option in options[:4]:
                self.allow(option, root, hops + 2)
            self.kinds.update(["any"] if options[4:] else [])
        else:
            kinds = schema.get("type", "object" if "properties" in schema else None)
            for kind in dict.fromkeys(map(str, kinds if type(kinds) is list else [kinds])):
                self._allow_kind(kind.lower(), schema, root)

    def _allow_kind(self, kind: str, schema: dict[str, Json], root: Json) -> None:
        self._declared = True
        if kind == "array":
            self._list_of().allow(schema.get("items"), root)
        elif kind == "object" and type(properties := schema.get("properties")) is dict:
            required = schema.get("required")
            for name, field in self._object_with(properties).items():
                field.allow(properties[name], root)
                field.kinds.update([] if type(required) is list and name in required else ["null"])
        elif kind == "object":
            self.kinds.add("object")
        elif kind == "string":
            choices = schema.get("enum")
            fresh = type(choices) is list and not self.kinds - {"null"} and all(type(c) is str for c in choices)
            self._choices = list(choices or ()) if fresh else []
            self.kinds.add({"date": "date", "date-time": "datetime"}.get(str(schema.get("format")), "str"))
        else:
            self.kinds.add("null" if kind == "null" else _SCHEMA_SCALARS.get(kind, "any"))

    def written(self, name: str, records: dict[str, dict[str, str]]) -> str | None:
        """The type as a policy writes it, or `None` if there is none. Any records that it needs go into `records`."""
        text = self._present(self.kinds - {"null"}, name, records)
        return text and (f"{text} | None" if "null" in self.kinds else text)

    def _present(self, kinds: set[str], name: str, records: dict[str, dict[str, str]]) -> str | None:
        if kinds == {"list"}:
            item = self._item.written(_singular(name), records) if self._item else None
            return item and f"list[{item}]"
        if kinds == {"object"}:
            if not self._is_map:
                return self._record(name, records)
            entry = self._entry.written(_singular(name), records) if self._entry else None
            return entry and f"dict[str, {entry}]"
        if kinds == {"str"} and self._choices and all(_FIELD.fullmatch(re.sub("[ -]", "_", c)) for c in self._choices):
            return f"Literal[{', '.join(map(dumps, self._choices))}]"
        if kinds == {"int"} and not self._declared and _MEASURE.search(name):
            return "decimal"  # whole amounts so far are luck
        if len(kinds) == 1 and kinds != {"any"}:
            return next(iter(kinds))
        if kinds == {"int", "decimal"}:
            return "decimal"
        return "str" if kinds and kinds <= {"str", "date", "datetime"} else None

    def written_fields(self, records: dict[str, dict[str, str]]) -> dict[str, str]:
        return {name: text for name, field in self.fields.items() if (text := field.written(name, records))}

    def _record(self, name: str, records: dict[str, dict[str, str]]) -> str | None:
        fields = self.written_fields(records)
        if same := next((known for known, held in records.items() if held == fields), None):
            return same
        if not fields or len(records) >= MAX_RECORDS:
            return None
        stem = "".join(word.capitalize() for word in re.findall("[A-Za-z]+", name))
        stem = "Record" if stem in ("", "None", "True", "False", "Literal") else stem
        title = next(
            title for n in range(1, MAX_RECORDS + 2) if (title := f"{stem}{n if n > 1 else ''}") not in records
        )
        records[title] = fields
        return title


def _singular(name: str) -> str:
    return re.sub("ies$", "y", name) if name.endswith("ies") else re.sub("(?<![su])s$", "", name)
