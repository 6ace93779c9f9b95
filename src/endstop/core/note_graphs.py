"""Reads a run's notes back. Searches, plans and conversations record their shape as notes, one for each node."""

from collections.abc import Iterable
from dataclasses import dataclass

from endstop.core.codec import Json
from endstop.core.events import Entry, Noted


@dataclass(frozen=True)
class Node:
    """`data` holds every key of the node's notes, the later over the earlier."""

    id: str
    parents: tuple[str, ...]
    label: str
    score: float | None
    status: str
    data: dict[str, Json]


def notes(entries: Iterable[Entry], topic: str) -> list[Json]:
    return [event.data for _, _, event in entries if isinstance(event, Noted) and event.topic == topic]


def graphs(entries: Iterable[Entry]) -> dict[str, dict[str, Node]]:
    """By topic. A note with `id` and a list of `parents` is a node, and a later one with that `id` updates it."""
    found: dict[str, dict[str, Node]] = {}
    for _, _, event in entries:
        if not (isinstance(event, Noted) and isinstance(event.data, dict) and "id" in event.data):
            continue
        earlier = found.get(event.topic, {}).get(id := str(event.data["id"]))
        data = (earlier.data if earlier else {}) | event.data
        if isinstance(parents := data.get("parents"), list):
            score = data["score"] if isinstance(data.get("score"), int | float) else None
            label, status = str(data.get("label") or ""), str(data.get("status") or "")
            found.setdefault(event.topic, {})[id] = Node(id, tuple(map(str, parents)), label, score, status, data)
    return found
