"""Frozen dataclasses that are quick to make. A step makes about twenty, and `dataclasses` sets each field slowly."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")

_THAWED = {"__slots__": (), "__setattr__": object.__setattr__, "__delattr__": object.__delattr__}
_INIT = """
def __init__(self, {parameters}):
    if type(self) is frozen:
        become(self, thawed); {quickly}; self.__class__ = frozen
    else:
        {slowly}
    {finish}
"""


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def immutable(cls: type[T]) -> type[T]:
    """`dataclass(frozen=True, slots=True)`, with a quicker `__init__`.

    While that sets its fields, an instance belongs to a twin class that allows plain assignment.
    """
    cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from its signature, which slows the import
    made: Any = dataclasses.dataclass(init=False, frozen=True, slots=True)(cls)
    scope: dict[str, Any] = {"__name__": cls.__module__, "frozen": made, "thawed": type(cls.__name__, (made,), _THAWED)}
    scope["become"] = vars(object)["__class__"].__set__
    parameters, values = [], {}
    for field in dataclasses.fields(made):
        name, has_default = field.name, field.default is not dataclasses.MISSING
        assert field.default_factory is dataclasses.MISSING, f"{name} needs a plain default"
        scope[default := f"default_{name}"] = field.default
        if field.init:
            parameters += ["*"] if field.kw_only and "*" not in parameters else []
            parameters.append(f"{name}={default}" if has_default else name)
        if field.init or has_default:
            values[name] = name if field.init else default
    source = _INIT.format(
        parameters=", ".join(parameters),
        quickly="; ".join(f"self.{name} = {value}" for name, value in values.items()) or "pass",
        slowly="; ".join(f"object.__setattr__(self, {name!r}, {value})" for name, value in values.items()) or "pass",
        finish="self.__post_init__()" if hasattr(made, "__post_init__") else "",
    )
    exec(source, scope)
    scope["__init__"].__annotations__ = {field.name: field.type for field in dataclasses.fields(made) if field.init}
    scope["__init__"].__qualname__ = f"{made.__qualname__}.__init__"
    made.__init__ = scope["__init__"]
    return made  # type: ignore[no-any-return]
