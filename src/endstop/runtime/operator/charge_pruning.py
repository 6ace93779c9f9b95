"""Removes the old charges of limits, without changing any total that a known version of their policy reads."""

from collections import defaultdict
from collections.abc import Collection
from functools import reduce
from itertools import takewhile

from endstop.core.outcome import micros, moment
from endstop.journal.charges import EXACT, Account, Charge, replacing
from endstop.journal.store import CHANGE_PREFIX, Store
from endstop.runtime.operator import changes
from endstop.runtime.stored_names import LIMIT, NameBook


def prune_charges(store: Store, before: int, pruned: Collection[str], *, dry_run: bool) -> int:
    """Remove the charges from before `before` that have left every window and whose runs are gone. Gives how many.

    Under a limit with no window they become one charge, their sum. `pruned` are runs to take as gone.
    """
    book, now, count = NameBook(store), moment(changes.now()), 0
    for scope in sorted({row.scope for row in book.rows if row.kind == LIMIT}):
        starts = defaultdict[str, list[int | None]](list)
        for policy, row in book.items_in_use(scope):
            if row.kind == LIMIT:
                start = policy.limits[row.name].since(now)
                starts[row.stored].append(micros(start) if start else None)
        for name, found in starts.items():
            until = min([before, *(start for start in found if start is not None)])
            for account in store.charges.accounts(scope, name):
                old, kept = _settled(store, account, until, pruned), list[Charge]()
                if None in found:  # an operator's charge stays apart, since erasure knows it by its id
                    old = [charge for charge in old if not charge.id.startswith(CHANGE_PREFIX)]
                    kept = (
                        [old[-1]._replace(run="", amount=reduce(EXACT.add, (it.amount for it in old)))] if old else []
                    )
                count += len(old) - len(kept)
                if len(old) > len(kept) and not dry_run:
                    store.transact(replacing(account, kept, ids=[charge.id for charge in old]))
    return count


def _settled(store: Store, account: Account, until: int, pruned: Collection[str]) -> list[Charge]:
    """The charges from before `until` that no run can release any more."""
    old = takewhile(lambda charge: charge.at < until, store.charges.of(account))
    return [charge for charge in old if charge.run in pruned or not store.summary(charge.run)]
