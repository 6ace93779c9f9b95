"""A request's JSON. Each message and tool is encoded once, so a step does not redo the work of the steps before it."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from endstop.core.codec import Json, dumps
from endstop.core.messages import Message
from endstop.core.model import ToolSpec
from endstop.models.transport import well_formed

Item = TypeVar("Item", Message, ToolSpec)
T = TypeVar("T")


def encode(value: Json) -> bytes:
    """`value` as JSON. Bytes are JSON already."""
    return value if isinstance(value, bytes) else well_formed(dumps(value)).encode()


def encode_items(values: Iterable[Json]) -> bytes:
    """Some items of an array, without its brackets."""
    return b",".join(map(encode, values))


def array(items: Iterable[bytes]) -> bytes:
    return b"[%b]" % b",".join(filter(None, items))


def encode_body(fields: Mapping[str, Json]) -> bytes:
    pieces = [piece for name, value in fields.items() for piece in (b",", encode(name), b":", encode(value))]
    return b"".join([b"{", *pieces[1:], b"}"])


def memoised(items: Iterable[Item], key: Hashable, make: Callable[[Item], T]) -> list[T]:
    """`make(item)` for each item, kept on the item under `key`, which must name all else that `make` depends on."""
    return [memo[key] if key in (memo := item.memo) else memo.setdefault(key, make(item)) for item in items]
