"""Pictures that come with a task."""

import base64
import os
from pathlib import Path

from endstop.core.errors import UsageError
from endstop.core.messages import Image

ImageSource = str | os.PathLike[str] | bytes

MAX_BYTES = 20_000_000
_MAGIC = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


def as_image(source: ImageSource) -> Image:
    """A URL is passed on for the provider to fetch. A file or bytes are journalled, so that the run can be replayed."""
    if isinstance(source, str) and source.startswith(("https://", "http://", "data:image/")):
        return Image(source)
    name = "The image" if isinstance(source, bytes) else os.fspath(source)
    try:
        if not isinstance(source, bytes):
            with Path(source).open("rb") as file:
                source = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {name}: {error.strerror}. Give a file, bytes or a URL.") from None
    kind = next((kind for magic, kind in _MAGIC.items() if source.startswith(magic)), None)
    if kind is None or len(source) > MAX_BYTES:
        raise UsageError(f"{name} must be a PNG, JPEG, GIF or WebP of at most {MAX_BYTES} bytes. Convert or shrink it.")
    return Image(f"data:image/{kind};base64,{base64.b64encode(source).decode()}")
