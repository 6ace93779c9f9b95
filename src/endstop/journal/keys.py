"""How the keys of limits and of shared state are spelt in the journal."""

from decimal import Decimal
from hashlib import sha256

from endstop.core.codec import Json, dumps, loads

_LONGEST_NAME = 500  # characters; PostgreSQL indexes about 2,700 bytes


def stored_key(key: str) -> str:
    """A key's JSON with each number as text, so that a key that is retyped keeps its totals."""

    def spelt(value: Json) -> Json:
        if isinstance(value, list):
            return list(map(spelt, value))
        return dumps(value) if type(value) in (int, float, Decimal) else value

    return fitted(dumps(spelt(loads(key))) if key and key[0] != '"' else key)


def fitted(name: str) -> str:
    """The name as it can be stored: a long one becomes its start and a hash."""
    name = name.encode(errors="backslashreplace").decode()
    return name if len(name) <= _LONGEST_NAME else f"{name[:200]}#{sha256(name.encode()).hexdigest()}"
