"""Turns the stories of a report into a pytest file."""

import os
import re
from pathlib import Path
from pprint import pformat

from endstop.core.errors import UsageError
from endstop.proof.report import Report

_HEAD = '''"""Runs that `endstop check` found. A counterexample's test fails until the policy stops that run."""

from decimal import Decimal  # noqa: F401
from pathlib import Path

from endstop import load_policy
from endstop.proof import Story

POLICY = load_policy(Path(__file__).parent / {policy!a})
'''
_TEST = """

def {function}():
    story = Story.from_json(
        {story}
    )
    assert {negation}story.settles(POLICY, {name!a}), "\\n".join(story.lines())
"""


def save_tests(report: Report, path: str | os.PathLike[str]) -> int:
    """Write a new file, with a test for each counterexample and each witness. Gives how many there are."""
    target, tests, functions = Path(path), [], set[str]()
    for name, result in report.properties.items():
        if result.story:
            function = f"test_{re.sub(r'[^0-9A-Za-z]+', '_', name)}"
            while function in functions:
                function += "_"
            functions.add(function)
            story = pformat(result.story.to_json(), width=110, sort_dicts=False).replace("\n", "\n        ")
            negation = "not " if result.verdict == "refuted" else ""
            tests.append(_TEST.format(function=function, story=story, negation=negation, name=name))
    if not tests:
        return 0
    policy = Path(os.path.relpath(Path(report.policy.path).resolve(), target.resolve().parent)).as_posix()
    try:
        with target.open("x", encoding="utf-8") as file:
            file.write(_HEAD.format(policy=policy) + "".join(tests))
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Name a new file in a folder that exists.") from None
    return len(tests)
