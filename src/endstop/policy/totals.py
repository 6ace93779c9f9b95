"""What a call counts against each limit, and the totals of limits in memory. The gate's own are in the journal."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from endstop.policy.evaluate import add, subtract

Amount = int | Decimal


class Charge(NamedTuple):
    """A call's part in a limit. With no `amount`, its rules only read the total.

    The total is that of the reservations under `key` at or after `since`, or of all of them. `most` is the limit's
    `max`. `exact` says that a rule reads the total itself, so that any other total calls for a new check.
    """

    limit: str
    key: str
    amount: Amount | None
    since: datetime | None
    most: Amount | None = None
    exact: bool = False


@dataclass(slots=True)
class Reservation:
    limit: str
    key: str
    amount: Amount
    at: datetime


class Totals:
    """Running totals, for calls that come in order of time. What leaves a window is forgotten."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, str], Amount] = {}
        self._windows: defaultdict[str, deque[Reservation]] = defaultdict(deque)

    def used(self, charges: Iterable[Charge]) -> dict[str, Amount]:
        """The totals, as `Attempt.used` takes them."""
        found = {}
        for charge in charges:
            window = self._windows[charge.limit]
            while window and charge.since and window[0].at < charge.since:
                self.release([window.popleft()])
            found[charge.limit] = self._sums.get((charge.limit, charge.key), 0)
        return found

    def reserve(self, charges: Iterable[Charge], at: datetime) -> tuple[Reservation, ...]:
        made = []
        for limit, key, amount, since, *_ in charges:
            if amount:
                self._sums[limit, key] = add(self._sums.get((limit, key), 0), amount)
                made.append(Reservation(limit, key, amount, at))
                if since:
                    self._windows[limit].append(made[-1])
        return tuple(made)

    def release(self, reservations: Iterable[Reservation]) -> None:
        """Take them out of the totals. Doing so again, or after they have left their window, changes nothing."""
        for each in reservations:
            if each.amount and (left := subtract(self._sums.pop((each.limit, each.key)), each.amount)):
                self._sums[each.limit, each.key] = left
            each.amount = 0
