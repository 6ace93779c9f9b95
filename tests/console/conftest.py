import pytest

from tests.console import shop
from tests.console.server import serving


@pytest.fixture(autouse=True)
def quick_sweeps(monkeypatch):
    monkeypatch.setattr("endstop.console.background.SWEEP_SECONDS", 0.06)


@pytest.fixture
def console():
    with serving(shop.support(), gates=[shop.POLICY]) as served:
        yield served


@pytest.fixture(scope="module")
def browser():
    from tests.console.browser import launched

    with launched() as started:
        yield started


@pytest.fixture
def office(browser, monkeypatch):
    from tests.console.browser import office_of

    monkeypatch.setattr("endstop.console.background.SWEEP_SECONDS", 0.25)
    with office_of(browser) as served:
        yield served
