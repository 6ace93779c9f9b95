"""What a run's tab needs to come back in another process. It holds cookies, so it is kept out of the journal."""

import json
import os
import secrets
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from endstop.core.errors import ToolError
from endstop.worlds.web.network import PageRequest
from endstop.worlds.web.submission import Submission

VERSION = 1
KEPT_DAYS = 30


@dataclass
class Place:
    """`steps` are the clicks and typing since `url` was loaded. `stamp` changes with each save."""

    url: str = ""
    steps: list[list[str]] = field(default_factory=list)
    cookies: list[Any] = field(default_factory=list)
    held: Submission | None = None
    stamp: str = ""


class Places:
    """One file for each run, which only its owner can read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, run_key: str) -> Path:
        return self._folder / f"tab-{run_key}.json"

    def load(self, run_key: str) -> Place:
        path = self._path(run_key)
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored.pop("version")) != VERSION:
                raise ValueError(f"its format is version {version}, and this Endstop reads version {VERSION}")
            if held := stored["held"]:
                stored["held"] = Submission(held["key"], PageRequest(**held["request"]), held["page"])
            return Place(**stored)
        except FileNotFoundError:
            return Place()
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise ToolError(f"The saved tab {path} cannot be read: {error}. Delete it to start a new one.") from None

    def save(self, run_key: str, place: Place) -> None:
        place.stamp = secrets.token_hex(8)
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(
                "w", dir=self._folder, prefix="tab-", suffix=".json", delete=False
            ) as file:
                json.dump({"version": VERSION, **asdict(place)}, file)
            os.replace(file.name, self._path(run_key))
        except OSError as error:
            raise ToolError(f"The tab cannot be saved: {error}. Give Browser(folder=...) a writable one.") from None

    def sweep(self) -> None:
        for path in self._folder.glob("tab-*.json"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > KEPT_DAYS * 86400:
                    path.unlink()
