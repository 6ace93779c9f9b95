"""Frozen dataclasses that are quick to make. A step makes about twenty, and `dataclasses` sets each field slowly."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def immutable(cls: type[T]) -> type[T]:
    """`dataclass(frozen=True, slots=True)`, with an `__init__` that writes straight to the slots."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from its signature, which slows the import
    made: Any = dataclasses.dataclass(init=False, frozen=True, slots=True)(cls)
    scope: dict[str, Any] = {"__name__": cls.__module__}
    names, lines = ["self"], []
    for field in dataclasses.fields(made):
        name = field.name
        assert field.default_factory is dataclasses.MISSING, f"{name} needs a plain default"
        scope[f"set_{name}"], scope[f"default_{name}"] = getattr(made, name).__set__, field.default
        if field.init:
            names += ["*"] if field.kw_only and "*" not in names else []
            names.append(name if field.default is dataclasses.MISSING else f"{name}=default_{name}")
            lines.append(f"set_{name}(self, {name})")
        elif field.default is not dataclasses.MISSING:
            lines.append(f"set_{name}(self, default_{name})")
    lines.append("self.__post_init__()" if hasattr(made, "__post_init__") else "pass")
    exec("\n    ".join([f"def __init__({', '.join(names)}):", *lines]), scope)
    scope["__init__"].__annotations__ = {field.name: field.type for field in dataclasses.fields(made) if field.init}
    scope["__init__"].__qualname__ = f"{made.__qualname__}.__init__"
    made.__init__ = scope["__init__"]
    return made  # type: ignore[no-any-return]
