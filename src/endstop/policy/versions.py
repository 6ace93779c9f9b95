"""Which names are those of one policy's versions."""

import re

_MARK = re.compile(r"[-_. ]v\d+(\.\d+)*\Z", re.IGNORECASE)


def are_versions(name: str, other: str) -> bool:
    """Whether two policies' names are the same but for a mark such as `-v2`."""
    return _MARK.sub("", name) == _MARK.sub("", other)
