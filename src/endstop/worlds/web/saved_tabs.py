"""What a run's tab needs to come back in another process. It holds cookies, so it is kept out of the journal.

It is encrypted under the run's key, which only the journal can give. So erasing or pruning the run makes it unreadable.
"""

import json
import os
import secrets
import tempfile
import time
from base64 import b64decode, b64encode, urlsafe_b64encode
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

from endstop.core.codec import digest
from endstop.core.errors import ToolError
from endstop.worlds.web.network import PageRequest, Response
from endstop.worlds.web.submission import Submission

VERSION = 1
KEPT_DAYS = 30


@dataclass
class SavedTab:
    """What it takes to restore a tab.

    `steps` are the clicks, typing, keys and scrolling since `url` was loaded. `stamp` changes with each save.

    `answer` is the page itself if a POST gave it, since loading `url` again would not.
    """

    url: str = ""
    steps: list[list[str]] = field(default_factory=list)
    cookies: list[Any] = field(default_factory=list)
    held: Submission | None = None
    answer: Response | None = None
    stamp: str = ""


def _cipher(run_key: str) -> Any:
    from cryptography.fernet import Fernet

    return Fernet(urlsafe_b64encode(sha256(f"saved tab {run_key}".encode()).digest()))


class SavedTabs:
    """One file for each run, which only its owner can read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, run_key: str) -> Path:
        return self._folder / f"tab-{digest(['tab', run_key])}.json"

    def load(self, run_key: str) -> SavedTab:
        from cryptography.fernet import InvalidToken

        path = self._path(run_key)
        try:
            sealed = json.loads(path.read_bytes())
            if (version := sealed["version"]) != VERSION:
                raise ValueError(f"its format is version {version}, and this Endstop reads version {VERSION}")
            stored = json.loads(_cipher(run_key).decrypt(sealed["tab"]))
            if page := stored["answer"]:
                headers = [(name, value) for name, value in page["headers"]]
                stored["answer"] = Response(page["status"], headers, b64decode(page["body"]))
            if held := stored["held"]:
                stored["held"] = Submission(held["key"], PageRequest(**held["request"]), held["page"])
            return SavedTab(**stored)
        except FileNotFoundError:
            return SavedTab()
        except (OSError, ValueError, LookupError, TypeError, InvalidToken) as error:
            reason = str(error) or "it is damaged"
            raise ToolError(f"The saved tab {path} cannot be read: {reason}. Delete it to start a new one.") from None

    def save(self, run_key: str, place: SavedTab) -> None:
        place.stamp = secrets.token_hex(8)
        plain = json.dumps(asdict(place), default=lambda body: b64encode(body).decode())
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(
                "w", dir=self._folder, prefix="tab-", suffix=".json", delete=False
            ) as file:
                json.dump({"version": VERSION, "tab": _cipher(run_key).encrypt(plain.encode()).decode()}, file)
            os.replace(file.name, self._path(run_key))
        except OSError as error:
            raise ToolError(f"The tab cannot be saved: {error}. Give Browser(folder=...) a writable one.") from None

    def sweep(self) -> None:
        for path in self._folder.glob("tab-*.json"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > KEPT_DAYS * 86400:
                    path.unlink()
