"""Finding the files in a folder."""

import os
from collections.abc import Callable
from pathlib import Path


def files_under(top: str, wanted: Callable[[str], bool]) -> list[str]:
    """The files below `top` whose paths are wanted, in order of path. None is opened.

    Linked folders are followed, once. A folder that cannot be listed and a broken link are given too, so that reading
    them reports it.
    """
    found, seen, tops = list[str](), set[str](), [top]
    for each in tops:  # links come last, so that a folder goes by its own name where it has one
        for folder, folders, names in os.walk(each, onerror=lambda error: found.append(error.filename)):
            if (real := os.path.realpath(folder)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders.sort()
            tops.extend(filter(os.path.islink, (os.path.join(folder, name) for name in folders)))
            files = filter(wanted, (os.path.join(folder, name) for name in names))
            found.extend(file for file in files if os.path.isfile(file) or not os.path.exists(file))
    return sorted(str(Path(file)) for file in found)
