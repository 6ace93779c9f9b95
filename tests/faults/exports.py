"""Forged exports of a journal."""

import json
from contextlib import suppress
from hashlib import sha256

from endstop.journal import chain


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def resealed(data):
    """The export with its hashes made right again. Otherwise no change to an event would get past them."""
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        lines = [json.loads(line) for line in data.splitlines()]
        stream, head = "", b""
        for line in lines:
            if "stream" in line:
                stream, head = line["stream"], b""
            elif "body" in line:
                body = sha256(line["body"].encode()).digest()
                head = chain._link(head, stream, line["seq"], line["at"], line["kind"], body)
                line["hash"] = head.hex()
        return as_lines(lines)
    return data
