import pytest

from endstop.journal import open_store
from tests import servers


@pytest.fixture(scope="session")
def postgres():
    yield from servers.for_fixture(servers.postgres)


@pytest.fixture(params=["runs.db", ":memory:", pytest.param("postgres", marks=pytest.mark.heavy)])
def store(request):
    is_file = request.param != "postgres"
    return open_store(request.param if is_file else request.getfixturevalue("postgres").new_database())
