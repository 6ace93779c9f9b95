"""Long-term memory: one SQLite file, searched by words and by meaning, and reached from a run by journalled effects."""

from endstop.memory.items import Hit, Item
from endstop.memory.memory import Memory
from endstop.memory.prompt_slots import citations, slots
from endstop.memory.retention import Compacted, Erased
from endstop.memory.self_tests import Alarm
from endstop.memory.settings import Admission, Lifetime, Retrieval
from endstop.memory.vectors import minilm

__all__ = [
    "Admission", "Alarm", "Compacted", "Erased", "Hit", "Item", "Lifetime", "Memory", "Retrieval", "citations",
    "minilm", "slots",
]  # fmt: skip
