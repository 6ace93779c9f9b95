import shutil
from functools import partial

import pytest

from endstop.sandbox import Sandbox


@pytest.fixture(params=["monty", pytest.param("cpython", marks=pytest.mark.heavy)])
def sandbox(request):
    """Makes a sandbox of each kind."""
    if request.param == "cpython" and not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    return partial(Sandbox, request.param)
