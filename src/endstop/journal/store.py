"""What a journal's storage must do. `tests/journal/test_conformance.py` holds every store to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from endstop.journal.chain import Row

Release = Callable[[], None]

SHARED_PREFIX = "shared:"


class Summary(NamedTuple):
    """A line of the index of runs, which is derived from their events. `status` is a why-stopped code or `running`."""

    run_id: str
    agent: str
    status: str
    created: int
    updated: int


class Store(ABC):
    """Every method raises `JournalError` if the storage fails, and may be called from any thread."""

    location: str

    @abstractmethod
    def commit(self, rows: Sequence[Row], summaries: Sequence[Summary], *, durable: bool) -> None:
        """Append all or nothing. A place that is taken is an error. `durable` commits outlast a power cut."""

    @abstractmethod
    def read(self, stream: str, after: int = 0) -> Iterator[Row]:
        """The rows past `after`, in order."""

    @abstractmethod
    def last(self, stream: str) -> list[Row]:
        """The last two rows, in order, which is enough to check the last."""

    @abstractmethod
    def streams(self) -> list[str]:
        """Every stream that has rows or is in the index."""

    @abstractmethod
    def summaries(self, *, limit: int, status: str | None = None) -> list[Summary]:
        """The newest runs first."""

    @abstractmethod
    def post(self, run_id: str, key: str, body: bytes) -> bool:
        """Leave a note for a run's owner, durably. False if there is one under `key` already."""

    @abstractmethod
    def inbox(self, run_id: str, after: int = 0) -> list[tuple[int, bytes]]:
        """A run's notes with their numbers, in order."""

    @abstractmethod
    def try_lock(self, name: str, *, shared: bool = False) -> Release | None:
        """Take a lock that ends with its process, if it is free. It excludes threads and tasks as well."""

    @abstractmethod
    def is_locked(self, name: str) -> bool:
        """Whether someone holds the lock exclusively. Asking disturbs nobody."""
