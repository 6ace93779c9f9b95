"""A call's states, and every move between them.

The ledger moves a call by this table alone, and refuses an event that it does not list. So these hold on every path:

- Only an idempotent write can start again while its last try may have happened.
- A write that may have happened is never dropped: it ends in a result, or is released as known not to have happened.
- A finished call never moves.
"""

from enum import StrEnum


class State(StrEnum):
    """Where a call stands."""

    PROPOSED = "proposed"
    ASKING = "asking"
    READING = "reading"
    WRITING = "writing"
    REPEATABLE = "repeatable"
    DETACHED = "detached"
    IN_DOUBT = "in_doubt"
    HALTED = "halted"
    RESOLVED = "resolved"
    FINISHED = "finished"
    DROPPED = "dropped"


class Move(StrEnum):
    """What an event does to a call."""

    ASK = "ask"
    START_READ = "start_read"
    START_WRITE = "start_write"
    START_IDEMPOTENT = "start_idempotent"
    DETACH = "detach"
    RELEASE = "release"
    DOUBT = "doubt"
    HALT = "halt"
    RESOLVE = "resolve"
    RETURN = "return"
    DROP = "drop"


_HARMLESS = {
    Move.ASK: State.ASKING,
    Move.START_READ: State.READING,
    Move.START_WRITE: State.WRITING,
    Move.START_IDEMPOTENT: State.REPEATABLE,
    Move.DETACH: State.DETACHED,
    Move.RETURN: State.FINISHED,
    Move.DROP: State.DROPPED,
}
_ENDINGS = {
    Move.RETURN: State.FINISHED,
    Move.RELEASE: State.PROPOSED,
    Move.DOUBT: State.IN_DOUBT,
    Move.HALT: State.HALTED,
}

TRANSITIONS: dict[State, dict[Move, State]] = {
    # Nothing has changed the world, so the call may face admission, or end.
    State.PROPOSED: _HARMLESS,
    State.ASKING: _HARMLESS,
    State.READING: _HARMLESS,
    State.DROPPED: _HARMLESS,
    # It may have happened. A person can resolve one that has no `Doubted` event once its owner has died.
    State.WRITING: {**_ENDINGS, Move.RESOLVE: State.RESOLVED},
    State.REPEATABLE: {**_ENDINGS, Move.RESOLVE: State.RESOLVED, Move.START_IDEMPOTENT: State.REPEATABLE},
    State.IN_DOUBT: {Move.RESOLVE: State.RESOLVED, Move.DOUBT: State.IN_DOUBT},
    State.HALTED: {Move.RESOLVE: State.RESOLVED},
    State.RESOLVED: _ENDINGS,
    State.DETACHED: {Move.RETURN: State.FINISHED},
    State.FINISHED: {},
}

UNSETTLED = frozenset([State.WRITING, State.REPEATABLE, State.IN_DOUBT, State.HALTED, State.RESOLVED])
"""A call in one of these blocks every other call of its run."""


def allows(state: State, move: Move) -> bool:
    return move in TRANSITIONS[state]
