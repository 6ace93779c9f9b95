import pytest

from tests.console import shop
from tests.console.serving import serving


@pytest.fixture(autouse=True)
def quick_sweeps(monkeypatch):
    monkeypatch.setattr("endstop.console.service.SWEEP_SECONDS", 0.06)


@pytest.fixture
def console():
    with serving(shop.support(), gates=[shop.POLICY]) as served:
        yield served
