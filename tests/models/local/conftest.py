import pytest

from endstop.models.local import LocalModel
from tests.models.local.tiny import save


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ENDSTOP_CACHE", str(tmp_path / "cache"))
    return save(tmp_path / "tiny")


@pytest.fixture
def tiny(folder):
    return LocalModel(folder)
