"""The index of runs, for listing and searching. It is derived from their events, and no run depends on it."""

import json
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

HOUR = 3_600_000_000  # in microseconds, like every time in a journal
TITLE_CHARS = 200
MAX_WORDS = 24

ERASED = "erased"

Place = tuple[int, str]  # in a list of runs: a time of creation, and an id

# Chinese and Japanese put no spaces between words, so each of their characters is one.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")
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
    """Which runs to list. They began from `since` and before `until`, and their titles hold all the words in `search`.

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


def words_of(text: str) -> list[str]:
    found = _WORD.findall(unicodedata.normalize("NFKC", text[:TITLE_CHARS]).casefold())
    return list(dict.fromkeys(word[:TITLE_CHARS] for word in found))[:MAX_WORDS]


@lru_cache(maxsize=4096)
def packed_words(title: str) -> str:
    """For the column from which a trigger fills the table of words."""
    return json.dumps(words_of(title), ensure_ascii=False)
