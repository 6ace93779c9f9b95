import pytest

from tests import servers


@pytest.fixture(scope="session")
def temporal():
    yield from servers.for_fixture(servers.temporal)
