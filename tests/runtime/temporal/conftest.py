import pytest

from tests import servers


@pytest.fixture(scope="session")
def temporal():
    for server in servers.for_fixture(servers.temporal):
        yield server.address
