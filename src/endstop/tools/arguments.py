"""Checks a call's arguments, and gives them twice: as JSON for the policy, and as Python values for the tool.

The JSON is read back from the Python values, defaults included, so that the policy judges what the tool gets.
Nothing is repaired: "250" is no number.
"""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from endstop.core.codec import Json, dumps, jsonable
from endstop.core.errors import CodecError, UsageError


class BadArguments(Exception):
    """The text tells a model what to change."""


class Binding(NamedTuple):
    json: dict[str, Json]
    python: dict[str, Any]


Binder = Callable[[dict[str, Json]], Binding]
_SHOWN_ERRORS = 5


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    """The parameters' annotations. The return's is not needed, so it may name what only a type checker imports."""
    target = inspect.unwrap(function.func if isinstance(function, partial) else function)
    written = {name: p.annotation for name, p in inspect.signature(function).parameters.items()}
    holder = type(
        "Parameters", (), {"__annotations__": {n: a for n, a in written.items() if a is not inspect.Parameter.empty}}
    )
    try:
        names = getattr(target, "__globals__", None) or vars(inspect.getmodule(target) or typing)
        return typing.get_type_hints(holder, names, include_extras=True)
    except NameError as error:
        raise UsageError(
            f"Cannot read the types of {function!r}: {error}. Define them at the top of its module."
        ) from None


def injected_parameters(function: Callable[..., Any], kinds: Collection[type]) -> dict[str, type]:
    return {name: kind for name, hint in _hints(function).items() for kind in kinds if hint is kind}


def bind_signature(function: Callable[..., Any], tool: str, skip: Collection[str]) -> tuple[dict[str, Json], Binder]:
    import pydantic
    from typing_extensions import TypedDict

    hints, fields, defaults = _hints(function), {}, {}
    fixed = function.keywords if isinstance(function, partial) else {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise UsageError(f"The tool {tool} takes `{parameter}`. Name each parameter, or give tool(schema=...).")
        if name not in skip and name not in fixed:
            fields[name] = hints.get(name, Any)
            if (default := parameter.default) is not parameter.empty:
                defaults[name] = default if isinstance(default, pydantic.fields.FieldInfo) else pydantic.Field(default)
                fields[name] = typing.Annotated[fields[name], defaults[name]]
    try:
        shape = TypedDict(tool, fields)  # type: ignore[misc]
        adapter = pydantic.TypeAdapter(pydantic.with_config(extra="forbid", allow_inf_nan=False)(shape))
        schema = _untitled(adapter.json_schema())
    except pydantic.PydanticUserError as error:
        raise UsageError(
            f"A parameter of the tool {tool} has no JSON form: {error.message.split('. ')[0]}. "
            "Pass such things as Agent(deps=...), and take a ToolContext."
        ) from None
    validator = adapter.validator

    def bind(args: dict[str, Json]) -> Binding:
        text = dumps(args, exact_as_text=True)
        try:
            if text.isascii() or _is_unicode(text):
                values = validator.validate_json(text, strict=True)
            else:
                values = validator.validate_python(jsonable(args), strict=True)
            return Binding(_plain(values), values)
        except pydantic.ValidationError as error:
            found = [(each["loc"], each["msg"]) for each in error.errors(include_input=False, include_url=False)]
            raise BadArguments(describe_errors(found)) from None
        except Exception as error:  # a validator of the user's own, or a value past a limit
            raise BadArguments(f"{type(error).__name__}: {error}") from None

    return schema, bind


def _is_unicode(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text


def _plain(value: Any) -> Json:
    """JSON of what the tool will see. A model's own serialisers are passed over, since they may say something else."""
    if type(value) in (str, int):
        return value
    if isinstance(value, dict):
        return jsonable({key: _plain(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if fields := getattr(type(value), "model_fields", None):
        held = {field.alias or name: getattr(value, name) for name, field in fields.items()}
        return _plain(held["root"] if value.__pydantic_root_model__ else {**(value.model_extra or {}), **held})
    if dataclasses.is_dataclass(value):
        return _plain({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    return jsonable(value)


def _untitled(schema: Json) -> Json:
    """Titles repeat the names, and cost tokens on every call."""
    if isinstance(schema, list):
        return [_untitled(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: value if key in ("default", "const", "enum", "examples")
        else {name: _untitled(item) for name, item in value.items()} if key in ("properties", "$defs")
        else _untitled(value)
        for key, value in schema.items()
        if key != "title"
    }  # fmt: skip


def bind_schema(schema: Mapping[str, Json], tool: str) -> tuple[dict[str, Json], Binder]:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        schema = {"type": "object", **jsonable(schema)}
        dialect = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
        dialect.check_schema(schema)
    except (jsonschema.SchemaError, CodecError, TypeError) as error:
        where = getattr(error, "json_path", "$")
        raise UsageError(
            f"The schema of {tool} is not a JSON Schema at {where}: {getattr(error, 'message', error)}."
        ) from None
    if schema["type"] != "object":
        raise UsageError(f"The schema of {tool} must describe an object, with one property for each argument.")
    validator = dialect(schema, registry=Registry())  # an empty registry, so that no $ref is ever fetched

    def bind(args: dict[str, Json]) -> Binding:
        try:
            if found := [(tuple(error.absolute_path), error.message) for error in validator.iter_errors(args)]:
                raise BadArguments(describe_errors(found))
        except (Unresolvable, RecursionError, TypeError) as error:
            raise BadArguments(f"The tool's schema cannot be applied: {error}") from None
        return Binding(args, jsonable(args))

    return schema, bind


def describe_errors(errors: list[tuple[tuple[int | str, ...], str]]) -> str:
    shown = [f"{'.'.join(map(str, at))}: {text[:300]}" if at else text[:300] for at, text in errors[:_SHOWN_ERRORS]]
    return "; ".join(shown) + (f"; and {len(errors) - _SHOWN_ERRORS} more." if len(errors) > _SHOWN_ERRORS else ".")
