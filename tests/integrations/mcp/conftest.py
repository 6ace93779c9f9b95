import pytest

from tests.integrations.mcp.issuer import running_issuer


@pytest.fixture(autouse=True)
def own_tokens(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def issuer():
    with running_issuer() as running:
        yield running
