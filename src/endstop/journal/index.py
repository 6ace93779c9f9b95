"""The index of runs, for listing. It is derived from their events, and no run depends on it."""

import re
from typing import NamedTuple

HOUR = 3_600_000_000  # in microseconds, like every time in a journal
TITLE_CHARS = 200

ERASED = "erased"

TRY_KINDS = ("Admitted", "Doubted", "Released", "Returned")  # the events that begin and end a call's try
# Format 1 left a run `gated` while its write ran. `{text}` is for an event's body as text.
MARK_OPEN_WRITES = f"""update runs set status = 'writing' where status = 'gated' and (
    select kind = 'Admitted' and {{text}} not like '%"effect":"read"%' and {{text}} not like '%"dry":true%'
    from events where stream = runs.id and kind in {TRY_KINDS} order by seq desc limit 1)"""

Place = tuple[int, str]  # in a list of runs: a time of creation, and an id

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Summary(NamedTuple):
    """A run's line, as of its last start or stop. `status` is a why-stopped code, `running`, `gated` and so on."""

    run_id: str
    agent: str
    status: str
    created: int
    updated: int
    title: str = ""
    cost: float = 0.0
    steps: int = 0
    denials: int = 0


class Where(NamedTuple):
    """Which runs to list. They began from `since` and before `until`, and they have all the words in `search`.

    `after` is the place of the last run on the page before. Nothing past the place `last` is listed.
    """

    status: str | None = None
    agent: str | None = None
    since: int | None = None
    until: int | None = None
    prefix: str = ""
    search: str = ""
    after: Place | None = None
    last: Place | None = None


EVERY_RUN = Where()


def storable(text: str) -> str:
    """`text` as a database's text column can hold it."""
    return _UNSTORABLE.sub("\ufffd", text)


def title_of(task: str) -> str:
    return storable(" ".join(task[: 4 * TITLE_CHARS].split())[:TITLE_CHARS])
