"""Lets a package offer names that are imported only when they are first used."""

import sys
from collections.abc import Mapping
from types import ModuleType


def load_on_use(package: str, modules: Mapping[str, str]) -> None:
    """`modules` maps each module, named from `package` down, to the names that it gives, with spaces between."""
    homes = {name: f"{package}.{module}" for module, names in modules.items() for name in names.split()}

    class Package(ModuleType):
        def __getattr__(self, name: str) -> object:
            if name not in homes:
                raise AttributeError(f"module {package!r} has no attribute {name!r}")
            home = __import__(homes[name], fromlist=[name])
            found = vars(self)[name] = getattr(home, name)
            return found

        def __setattr__(self, name: str, value: object) -> None:
            # Python binds each submodule here as it loads, which would hide a function of the same name.
            if name not in homes or not isinstance(value, ModuleType):
                super().__setattr__(name, value)

        def __dir__(self) -> list[str]:
            return sorted({*super().__dir__(), *homes})

    sys.modules[package].__class__ = Package
