"""Apart from support.py, which programs that need no pytest import too."""

import pytest


def heavy(value):
    """A test's parameter that is left to the heavy tests."""
    return pytest.param(value, marks=pytest.mark.heavy)
