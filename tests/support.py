"""What tests of several packages share."""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

from endstop import parse_policy

ROOT = Path(__file__).resolve().parents[1]
POLICIES = ROOT / "examples" / "policies"


def policy(text):
    """A policy from its text, less the two lines that every one begins with."""
    return parse_policy("endstop: 1\nname: test\n" + dedent(text).lstrip("\n"))


def endstop(*words, **options):
    """The installed command, run to its end."""
    command = [str(Path(sys.executable).with_name("endstop")), *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
