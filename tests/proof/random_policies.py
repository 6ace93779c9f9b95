"""Helpers for policies that are drawn at random, or that name their own verdicts."""

from endstop.core.codec import dumps, loads
from endstop.proof import Story, check


def assert_named_verdicts(loaded, seconds=1000):
    report = check(loaded, seconds=seconds, findings=False)
    found = {name: str(len(it.story.steps)) if it.story else it.verdict for name, it in report.properties.items()}
    assert found == {name: name.rpartition("-")[2] for name in report.properties}, found
    for name, result in report.properties.items():
        assert not result.story or Story.from_json(loads(dumps(result.to_json()))).settles(report.policy, name)


def condition(rng, facts):
    a, b = (rng.choice(["", "not "]) + rng.choice(facts) for _ in range(2))
    return rng.choice([a, f"{a} or {b}", f"{a} or {b}", f"{a} and {b}"])
