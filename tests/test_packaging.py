"""Endstop works once it is installed, away from its source."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT


def run(*words):
    done = subprocess.run(list(map(str, words)), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@pytest.mark.heavy
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_the_demo_runs_from_a_fresh_install(source):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", ROOT)
        url = next(Path("dist").resolve().glob("*.whl")).as_uri()
    elif (ROOT / ".git").exists():
        url = f"git+{ROOT.as_uri()}".replace("://", "://localhost", 1)  # older pips refuse a URL with no host
    else:
        pytest.skip("this copy of the source is not a git clone")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", f"endstop[local] @ {url}")
    assert "replay" in run("venv/bin/endstop", "demo").lower()
