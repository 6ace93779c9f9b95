"""A run's prompts, as a fold over its events. Each message is stored once, and later prompts refer to it."""

from endstop.core import events as ev
from endstop.core.messages import Message
from endstop.core.transcript import Transcript


class Prompts:
    def __init__(self) -> None:
        self.by_id: dict[str, Transcript] = {}
        self._ids: dict[int, str] = {}
        self._messages: list[Message] = []
        self._positions: dict[int, int] = {}

    def refer(self, messages: Transcript) -> tuple[str, tuple[int | Message, ...]]:
        """A prompt as `Prompted` stores it: the longest earlier prompt that it extends, and what it adds."""
        length, base = len(messages), ""
        while length and not (base := self._ids.get(messages.digest(length), "")):
            length -= 1
        return base, tuple([self._positions.get(message.digest, message) for message in messages[length:]])

    def store(self, message: Message) -> Message:
        """Give a journalled message the next position."""
        self._positions.setdefault(message.digest, len(self._messages))
        self._messages.append(message)
        return message

    def add(self, event: ev.Prompted) -> None:
        added = [self._messages[each] if isinstance(each, int) else self.store(each) for each in event.added]
        prompt = self.by_id[event.base] + added if event.base else Transcript(added)
        if (earlier := self.by_id.get(event.id)) and self._ids.get(earlier.digest()) == event.id:
            del self._ids[earlier.digest()]
        self.by_id[event.id], self._ids[prompt.digest()] = prompt, event.id
