import pytest

from endstop.journal import open_store
from tests.journal.conftest import postgres  # noqa: F401 - a fixture
from tests.runtime.bank import Bank


@pytest.fixture(params=["runs.db", pytest.param("postgres", marks=pytest.mark.heavy)])
def bank(request):
    is_file = request.param != "postgres"
    return Bank(open_store(request.param if is_file else request.getfixturevalue("postgres").new_database()))
