"""Files that may be compressed."""

import gzip
import zlib
from io import BufferedReader
from typing import IO, cast

DAMAGED = (EOFError, zlib.error, gzip.BadGzipFile)


def decompressed(file: IO[bytes]) -> BufferedReader:
    """Gzip is known by its first bytes, whatever the file's name. Reading raises one of `DAMAGED` if it is broken."""
    raw = cast(BufferedReader, file)
    return cast(BufferedReader, gzip.GzipFile(fileobj=raw)) if raw.peek(2).startswith(b"\x1f\x8b") else raw
