"""Which charges an operator's `state reset` has deleted, so that an import neither brings them back nor keeps them."""

from collections import defaultdict
from collections.abc import Iterable

from endstop.core import events as ev
from endstop.core.codec import dumps
from endstop.journal.chain import Row, unseal
from endstop.journal.charges import Charge
from endstop.journal.keys import stored_key
from endstop.journal.policies import Name


class Resets:
    """The resets among the rows of operators' changes. `names` say which stored totals they mean."""

    def __init__(self, changes: Iterable[Row], names: Iterable[Name]) -> None:
        stored = defaultdict[tuple[str, str, str], list[str]](list)
        for name in names:
            stored[name[:3]].append(name.stored)
        self._times: dict[tuple[str, str, str | None], int] = {}  # a key of `None` stands for every one
        for _, at, event in (unseal(row) for row in changes if row.body):
            if isinstance(event, ev.Changed) and event.action == "state reset" and not event.detail.get("new"):
                key = stored_key(dumps(event.detail["key"])) if "key" in event.detail else None
                for scope in stored["", "policy", event.detail["policy"]]:
                    for limit in stored[scope, "limit", event.detail["name"]]:
                        self._times[scope, limit, key] = max(at, self._times.get((scope, limit, key), 0))

    def __bool__(self) -> bool:
        return bool(self._times)

    def cover(self, charge: Charge) -> bool:
        """Whether the charge's account was reset after it was made."""
        policy, name, key = charge.account
        return any(charge.at < self._times.get((policy, name, each), 0) for each in (key, None))
