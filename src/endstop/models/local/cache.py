"""Converted models on disk. A model's folder appears by one rename, so it is whole or absent."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from endstop.core.codec import digest
from endstop.core.errors import UsageError
from endstop.models.local.checkpoint import Checkpoint

FORMAT = 1


def cache_folder() -> Path:
    if chosen := os.environ.get("ENDSTOP_CACHE"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "endstop"


def converted(checkpoint: Checkpoint, positions: int, check: Callable[[], None]) -> Path:
    """The folder of the checkpoint's graph. Of several processes, one writes it while the others wait."""
    files = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in checkpoint.weights]
    key = digest([repr(checkpoint.shape), positions, files, *checkpoint.shape.unrotated])[:16]
    folder = cache_folder() / f"models-v{FORMAT}" / f"{Path(checkpoint.source).resolve().name}-{key}"
    try:
        while not folder.is_dir():
            check()
            try:
                folder.parent.mkdir(parents=True, exist_ok=True)
                with FileLock(f"{folder}.lock", timeout=0.2):
                    if not folder.is_dir():
                        _convert(checkpoint, folder, positions, check)
            except Timeout:
                continue
    except OSError as error:
        raise UsageError(
            f"Cannot write the converted model to {folder}: {error}. Free some space, or set ENDSTOP_CACHE."
        ) from None
    return folder


def _convert(checkpoint: Checkpoint, folder: Path, positions: int, check: Callable[[], None]) -> None:
    from endstop.models.local.graph import write_graph

    draft = Path(f"{folder}.partial")
    draft.mkdir(exist_ok=True)  # a killed process may have left one
    try:
        write_graph(checkpoint, draft, positions, check)
        for path in draft.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
