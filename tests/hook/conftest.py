import shutil

import pytest


@pytest.fixture
def home(tmp_path):
    """A home folder with a project in it. A resident process exits once its socket there is gone."""
    (tmp_path / "home" / "project").mkdir(parents=True)
    yield tmp_path / "home"
    shutil.rmtree(tmp_path / "home" / ".endstop", ignore_errors=True)
