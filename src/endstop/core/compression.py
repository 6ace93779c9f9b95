"""Files that may be compressed."""

import gzip
import sys
import zlib
from io import BufferedReader
from typing import IO, cast

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DAMAGED = (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError)


def decompressed(file: IO[bytes]) -> BufferedReader:
    """A file's contents, decompressed if need be.

    Gzip and Zstandard are known by their first bytes. Reading raises one of `DAMAGED` if the file is broken.
    """
    raw = cast(BufferedReader, file)
    start = raw.peek(4)
    if start.startswith(b"\x1f\x8b"):
        return cast(BufferedReader, gzip.GzipFile(fileobj=raw))
    return cast(BufferedReader, zstd.ZstdFile(raw)) if start.startswith(b"\x28\xb5\x2f\xfd") else raw
