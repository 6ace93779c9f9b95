import shutil

import pytest

from tests.formats.desk import KEPT


@pytest.fixture(autouse=True)
def samples(in_empty_folder):
    """Tests work on copies, since to open a file may be to change it."""
    shutil.copytree(KEPT, ".", dirs_exist_ok=True)
