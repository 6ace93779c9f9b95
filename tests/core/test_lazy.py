import pkgutil
from importlib import import_module
from types import ModuleType

import pytest


@pytest.mark.parametrize("name", ["", ".cli", ".console", ".models", ".patterns", ".risk"])
def test_a_lazy_package_is_a_plain_module_whose_submodules_hide_no_export(name):
    package = import_module(f"endstop{name}")
    assert type(package) is ModuleType
    assert not {each.name for each in pkgutil.iter_modules(package.__path__)} & set(package.__all__)
    assert set(package.__all__) <= set(dir(package))
    assert not hasattr(package, "nothing")
