"""The check on the limits that a ready-made tool is given."""

import math

from endstop.core.errors import UsageError


def check_limits(**limits: float) -> None:
    for name, limit in limits.items():
        if isinstance(limit, bool) or not isinstance(limit, int | float) or not 0 < limit < math.inf:
            raise UsageError(f"{name} is {limit!r}. Give a finite number above 0.")
        if name.startswith("max_") and not isinstance(limit, int):
            raise UsageError(f"{name} is {limit!r}. Give a whole number.")
