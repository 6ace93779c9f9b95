"""Lets a package offer names that are imported only when they are first used (PEP 562)."""

import sys
from collections.abc import Callable, Mapping


def lazy_exports(package: str, modules: Mapping[str, str]) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`.

    `modules` maps each module, named from `package` down, to the names that it gives, with spaces between. No name may
    be that of a direct submodule, which Python would bind in its place. Keep the call from type checkers, or they
    accept any name from the package.
    """
    homes = {name: f"{package}.{module}" for module, names in modules.items() for name in names.split()}
    bound = vars(sys.modules[package])

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        bound[name] = getattr(__import__(homes[name], fromlist=[name]), name)
        return bound[name]

    return load, lambda: sorted({*bound, *homes})
