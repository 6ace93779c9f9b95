"""A run followed under one policy: how each call changed the state, and what the rules saw when a person was asked."""

from collections.abc import Sequence
from itertools import islice

from endstop.core import events as ev
from endstop.policy import Policy
from endstop.proof.example_runs import readings
from endstop.runtime.operator.explanation import RuleReader, RuleResult

# Past either, comparing the state after every call would cost the square of the run's length.
MAX_READINGS, MAX_CHARS = 300, 20_000


class PolicyState:
    """A run's state under one policy.

    `changes` maps an event's number to the readings that it changed. `rules` are those of each call that waits.
    """

    def __init__(self, run_id: str, policy: Policy) -> None:
        self.policy = policy
        self.changes: dict[int, dict[str, str]] = {}
        self.rules: dict[str, tuple[RuleResult, ...]] = {}
        self._reader: RuleReader | None = RuleReader(run_id, policy)  # until the policy cannot account for an event
        self._last: dict[str, str] | None = None
        self._is_small = True

    def catch_up(self, entries: Sequence[ev.Entry]) -> None:
        """Fold those of the run's events that are new."""
        if (reader := self._reader) is None:
            return
        for entry in entries[reader.state.ledger.seq :]:
            if isinstance(event := entry.event, ev.Awaiting):
                self.rules[event.id] = reader.rules(event.id, entry)
            elif isinstance(event, ev.Returned):
                self.rules.pop(event.id, None)
            if not reader.apply(entry):
                self._reader, self.changes = None, {}
                return
            if self._is_small and isinstance(event, ev.Opened | ev.Returned):
                self._note_changes(entry.seq)

    def readings(self, most: int) -> dict[str, str]:
        """The first readings of the state.

        Shared variables are left out, since a run holds only what its last call touched.
        """
        machine = self._reader and self._reader.state.machine
        own = (each for each in readings(machine) if each[0] not in self.policy.shared) if machine else ()
        return dict(islice(own, most))

    def _note_changes(self, seq: int) -> None:
        before, now = self._last, self.readings(MAX_READINGS + 1)
        if before is not None and before != now:
            self.changes[seq] = {name: value for name, value in now.items() if before.get(name) != value}
        self._last, self._is_small = now, len(now) <= MAX_READINGS and sum(map(len, now.values())) <= MAX_CHARS
