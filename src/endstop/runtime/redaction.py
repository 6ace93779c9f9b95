"""Keeps the values of secrets out of the journal and the prompts, in the encodings that programs give them."""

import base64
import html.entities
import re
from collections.abc import Iterator, Mapping

from endstop.core.codec import Json, to_bytes
from endstop.core.errors import UsageError

SHORTEST_SECRET = 4
_SHORTEST_FRAGMENT = 8  # of base64; a shorter one would match by chance

_ESCAPE = r"\\{1,8}"  # text that is quoted again and again doubles its backslashes each time
_CONTROLS = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}


class Redactor:
    """Replaces each secret by `[secret NAME]`."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        for name, secret in secrets.items():
            if not isinstance(secret, str) or len(secret) < SHORTEST_SECRET:
                raise UsageError(
                    f"The secret {name!r} must be text of at least {SHORTEST_SECRET} characters. Is it set?"
                )
        self._names = sorted(secrets, key=lambda name: -len(secrets[name]))  # one secret may begin with another
        # A placeholder matches too, so that redacting twice changes nothing.
        groups = [f"({re.escape(_placeholder(name))}|{_spellings(secrets[name])})" for name in self._names]
        self._pattern = re.compile("|".join(groups)) if groups else None

    def redact(self, value: Json) -> Json:
        """`value` with no secret in it. With no secrets set, it is not copied."""
        if self._pattern is None:
            return value
        if isinstance(value, str):
            return self._pattern.sub(lambda match: _placeholder(self._name(match)), value)
        if isinstance(value, list):
            return [self.redact(item) for item in value]
        if isinstance(value, dict):
            return {self.redact(key): self.redact(item) for key, item in value.items()}
        return value

    def find(self, value: Json) -> str | None:
        """The name of a secret that `value` holds, or whose placeholder it holds."""
        if self._pattern is None:
            return None
        if isinstance(value, str):
            return self._name(match) if (match := self._pattern.search(value)) else None
        parts = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else ()
        return next((name for name in map(self.find, parts) if name is not None), None)

    def _name(self, match: re.Match[str]) -> str:
        return self._names[(match.lastindex or 1) - 1]


def _placeholder(name: str) -> str:
    return f"[secret {name}]"


def _spellings(secret: str) -> str:
    """A pattern for the secret with any of its characters escaped, and for its bytes in hexadecimal and base64."""
    raw = to_bytes(secret)
    whole = [f"(?i:{raw.hex()})", *map(re.escape, _base64_forms(raw))]
    return "|".join(["".join(map(_character, secret)), *whole])


def _character(char: str) -> str:
    """Encoders differ in which characters they escape, so each one may stand in any form."""
    if char.isascii() and char.isalnum():
        return char
    raw, units, code = to_bytes(char), char.encode("utf-16-be", "surrogatepass"), ord(char)
    escapes = [
        "".join(f"%(?:25){{0,2}}{byte:02x}" for byte in raw),
        "".join(f"{_ESCAPE}x{byte:02x}" for byte in raw),
        "".join(f"{_ESCAPE}u{units[at : at + 2].hex()}" for at in range(0, len(units), 2)),
        f"{_ESCAPE}(?:x{code:02x}|U{code:08x})",
        f"&#(?:0*{code}|x0*{code:x});",
        *([f"&{name};"] if (name := {**html.entities.codepoint2name, 39: "apos"}.get(code)) else []),
    ]
    plain = [rf"\\{{0,8}}{re.escape(char)}"]
    plain += [_ESCAPE + _CONTROLS[char]] if char in _CONTROLS else [r"\+|%2[bB]"] if char == " " else []
    return f"(?:(?i:{'|'.join(escapes)})|{'|'.join(plain)})"


def _base64_forms(raw: bytes) -> Iterator[str]:
    """Inside a longer text, as in `user:password`, a secret can start at any of three offsets."""
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(raw).decode()
        for offset in range(3):
            inner = encode(bytes(offset) + raw).decode()[(offset * 4 + 2) // 3 : (offset + len(raw)) * 4 // 3]
            if len(inner) >= _SHORTEST_FRAGMENT:
                yield inner
