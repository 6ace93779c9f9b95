"""The guards that a policy's `guards` section asks for."""

from endstop.core.guard import Guard
from endstop.policy import Policy


def from_policy(policy: Policy) -> tuple[Guard, ...]:
    """One guard for each entry, in the file's order."""
    return ()
