"""What goes first when there is no room: from the hot layer of a memory, or from a model's context."""

from collections.abc import Callable, Sequence
from typing import Literal, get_args

from endstop.memory.items import Item, one_of
from endstop.memory.search import terms

Named = Literal["fifo", "lru", "lfu", "task"]
Eviction = Named | Callable[[Item], float]  # a function gives an item's worth, and the least goes first


def check_eviction(eviction: Eviction) -> None:
    if not callable(eviction):
        one_of("eviction policy", eviction, get_args(Named))


def first_to_go(items: Sequence[Item], eviction: Eviction, task: str = "") -> list[Item]:
    """Choose what is evicted first.

    `lfu` is by uses and then by the last use, and `task` by words shared with it. Of equals, the older goes.
    """
    wanted = set(terms(task))
    named: dict[str, Callable[[Item], tuple[float, ...]]] = {
        "fifo": lambda item: (),
        "lru": lambda item: (item.used,),
        "lfu": lambda item: (item.uses, item.used),
        "task": lambda item: (len(wanted.intersection(terms(item.text))), item.used),
    }
    return sorted(
        items, key=lambda item: ((eviction(item),) if callable(eviction) else named[eviction](item), item.created)
    )
