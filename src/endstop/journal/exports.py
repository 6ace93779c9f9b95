"""The file of an export.

It is JSON Lines: a header; for each stream a line with its name, summary and notes and one for each of its rows; lines
with rows of the other tables; and last a count, by which a file that was cut short is known.
"""

import io
import json
import os
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from hashlib import sha256
from math import isfinite
from typing import IO, Any

from endstop.core.codec import MAX_DIGITS
from endstop.core.compression import DAMAGED, decompressed
from endstop.core.errors import UsageError
from endstop.core.files import open_to_read
from endstop.journal.chain import BrokenChain, Row, verified
from endstop.journal.charges import Account, Charge
from endstop.journal.halts import HaltRow
from endstop.journal.index import TITLE_CHARS, TRY_KINDS, Summary, storable
from endstop.journal.policies import Name, PolicyRow
from endstop.journal.store import Note, inboxes_of
from endstop.journal.transfer import Moved, StreamBundle, TableExtract

FORMAT = 2
MAX_LINE_BYTES = 256 * 2**20

_MARK = "endstop_export"
_LONGEST_NAME, _LONGEST_TEXT = 500, 100_000
_LATEST = 253_402_300_799_000_000  # the end of the year 9999


# text, bytes, number, decimal
_FIELDS = {"policies": "ttbn", "names": "ttttt", "halts": "ttttn", "charges": "tttnttd", "records": "tb"}


def write_file(bundles: Iterable[StreamBundle | TableExtract], path: str) -> Moved:
    """A new file that only its owner can read. It appears whole or not at all."""
    if os.path.lexists(path):
        raise UsageError(f"{path} exists already, and is left as it is. Name a new file.")
    moved, extracts = Moved(), 0
    try:
        descriptor, draft = tempfile.mkstemp(prefix=".endstop-export-", dir=os.path.dirname(path) or ".")
        try:
            with open(descriptor, "w", encoding="ascii") as file:
                print(json.dumps({_MARK: FORMAT}), file=file)
                for bundle in bundles:
                    if isinstance(bundle, TableExtract):
                        print(json.dumps(_table_line(bundle)), file=file)
                        extracts += 1
                        continue
                    file.writelines(f"{json.dumps(line)}\n" for line in _lines(bundle))
                    moved.count(bundle.stream, len(bundle.rows))
                counts = {"streams": moved.runs + moved.shared, "events": moved.events, "tables": extracts}
                print(json.dumps(counts), file=file, flush=True)
                os.fsync(descriptor)
            os.replace(draft, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Name a file in a folder with room.") from None
    return moved


def _lines(bundle: StreamBundle) -> Iterator[dict[str, object]]:
    notes = [{"box": box, "key": key, "body": _as_json(body)} for box, key, body in bundle.notes]
    summary = bundle.summary and bundle.summary._asdict()
    yield {"stream": bundle.stream, "summary": summary, "notes": notes, "hash": _checksum(bundle)}
    for row in bundle.rows:
        content = {"erased": (row.erased or b"").hex()} if row.body is None else {"body": _as_json(row.body)}
        yield {"seq": row.seq, "at": row.at, "kind": row.kind, **content, "hash": row.hash.hex()}


def _table_line(extract: TableExtract) -> dict[str, object]:
    def cell(value: object) -> object:
        return _as_json(value) if isinstance(value, bytes) else str(value) if isinstance(value, Decimal) else value

    flat = [(*row.account, *row[1:]) if isinstance(row, Charge) else row for row in extract.rows]
    rows = [list(map(cell, row)) for row in flat]
    return {
        "table": extract.table,
        "rows": rows,
        "hash": sha256(json.dumps([extract.table, rows]).encode()).hexdigest(),
    }


def _checksum(bundle: StreamBundle) -> str:
    """A checksum of what no chain covers.

    A changed status would hide a run from the inbox, and a note may be an approval.
    """
    notes = [(box, key, body.hex()) for box, key, body in bundle.notes]
    return sha256(json.dumps([bundle.stream, bundle.summary, notes]).encode()).hexdigest()


def _as_json(body: bytes) -> object:
    try:
        return body.decode()
    except UnicodeDecodeError:  # it holds a lone surrogate, which JSON might join to its neighbour
        return {"base64": b64encode(body).decode()}


def _as_bytes(body: Any) -> bytes:
    return body.encode() if isinstance(body, str) else b64decode(body["base64"], validate=True)


def read_file(path: str) -> Iterator[StreamBundle | TableExtract]:
    """Each bundle, with its chain verified. The file may be compressed with gzip."""
    try:
        with open_to_read(path) as raw:
            binary = decompressed(raw)
            with io.TextIOWrapper(binary, json.detect_encoding(binary.peek(4)[:4])) as file:
                yield from _Reader(path, file).bundles()
    except DAMAGED as error:
        raise UsageError(f"{path} is cut short or damaged ({error}). Copy or export it again.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


class _Reader:
    def __init__(self, path: str, file: IO[str]) -> None:
        self._path, self._file, self._number = path, file, 0

    def bundles(self) -> Iterator[StreamBundle | TableExtract]:
        try:
            yield from self._bundles(self._records())
        except UsageError:
            raise
        except BrokenChain as error:
            raise self._bad(f"the stream that ends here was changed. {str(error).rpartition('. ')[0]}") from None
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
            found = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
            raise self._bad(f"this is not what `endstop runs export` writes ({found})") from None

    def _records(self) -> Iterator[Any]:
        while line := self._file.readline(MAX_LINE_BYTES):
            self._number += 1
            if len(line) >= MAX_LINE_BYTES:
                raise self._bad(f"a line is longer than {MAX_LINE_BYTES:,} characters")
            if line.strip():
                yield json.loads(line)

    def _bundles(self, records: Iterator[Any]) -> Iterator[StreamBundle | TableExtract]:
        if not isinstance(header := next(records, None), dict) or _MARK not in header:
            raise self._bad("this is neither a journal nor what `endstop runs export` writes")
        if _count(header[_MARK]) not in (1, FORMAT):
            raise UsageError(f"{self._path} has export format {header[_MARK]!r:.20}. Upgrade Endstop.")
        bundle, seen, events, extracts = None, set[str](), 0, 0
        for record in records:
            if "seq" in record and bundle:
                bundle.rows.append(_row(bundle.stream, record))
                continue
            if bundle:
                if not list(verified(bundle.rows)) or bundle.stream in seen:
                    raise self._bad(f"{bundle.stream!r} has no events, or comes twice")
                seen.add(bundle.stream)
                events += len(bundle.rows)
                yield _from_format_1(bundle) if header[_MARK] == 1 else bundle
            if "table" in record:
                if _table_line(extract := _extract(record)) != record:
                    raise self._bad(f"rows of the table {extract.table} were changed")
                bundle, extracts = None, extracts + 1
                yield extract
                continue
            if "streams" in record:
                counts = record["streams"], record["events"], record.get("tables", 0)
                if counts != (len(seen), events, extracts) or next(records, None) is not None:
                    raise self._bad("lines were removed or added")
                return
            if _checksum(bundle := _opened(record)) != record["hash"]:
                raise self._bad(f"the summary or the notes of {bundle.stream!r} were changed")
        raise self._bad("the file was cut short")

    def _bad(self, found: str) -> UsageError:
        return UsageError(f"{self._path}:{max(self._number, 1)}: {found}. Export the runs again.")


def _from_format_1(bundle: StreamBundle) -> StreamBundle:
    """Mark a run's open write, as `MARK_OPEN_WRITES` does in a journal."""
    last = next((row for row in reversed(bundle.rows) if row.kind in TRY_KINDS), None)
    if not (bundle.summary and bundle.summary.status == "gated" and last and last.kind == "Admitted"):
        return bundle
    intent = json.loads(last.body or "{}")
    is_write = intent["effect"] != "read" and not intent.get("dry")
    return bundle._replace(summary=bundle.summary._replace(status="writing")) if is_write else bundle


def _opened(record: dict[str, Any]) -> StreamBundle:
    stream, given = _text(record["stream"]), record["summary"]
    notes = [Note(note["box"], _text(note["key"]), _as_bytes(note["body"])) for note in record["notes"]]
    if any(note.box not in inboxes_of(stream) for note in notes):
        raise ValueError("a note belongs to another run")
    if given is None:
        return StreamBundle(stream, [], None, notes)
    if not isfinite(cost := float(given["cost"])):
        raise ValueError("a cost is not finite")
    agent, status, title = _text(given["agent"]), _text(given["status"]), _text(given["title"])[:TITLE_CHARS]
    created, updated, steps, denials = (_count(given[name]) for name in ("created", "updated", "steps", "denials"))
    return StreamBundle(
        stream, [], Summary(stream, agent, status, created, updated, title, cost, steps, denials), notes
    )


def _extract(record: dict[str, Any]) -> TableExtract:
    readers: dict[str, Callable[[Any], Any]] = {"t": _long_text, "b": _as_bytes, "n": _count, "d": _amount}
    kinds = _FIELDS[table := record["table"]]
    rows = [[readers[kind](value) for kind, value in zip(kinds, row, strict=True)] for row in record["rows"]]
    if table == "records":
        return TableExtract(table, [(key, value) for key, value in rows if _text(json.loads(value)[0], _LONGEST_NAME)])
    if table != "charges":
        makers: dict[str, Callable[..., object]] = {"policies": PolicyRow, "names": Name, "halts": HaltRow}
        return TableExtract(table, [makers[table](*row) for row in rows])
    if len({tuple(row[:3]) for row in rows}) != 1:
        raise ValueError("the charges on one line are not of one account")
    return TableExtract(table, [Charge(Account(*row[:3]), *row[3:]) for row in rows])


def _amount(text: object) -> Decimal:
    amount = Decimal(_long_text(text))
    if not (amount.is_finite() and amount >= 0 and abs(int(amount.as_tuple().exponent)) <= MAX_DIGITS):
        raise ValueError(f"expected an amount, found {text!r:.40}")
    return amount


def _long_text(value: object) -> str:
    return _text(value, _LONGEST_TEXT)


def _row(stream: str, record: dict[str, Any]) -> Row:
    body, erased = (None, bytes.fromhex(record["erased"])) if "erased" in record else (_as_bytes(record["body"]), None)
    place = _count(record["seq"]), _count(record["at"])
    return Row(stream, *place, _text(record["kind"]), body, erased, bytes.fromhex(record["hash"]))


def _text(value: object, longest: int = _LONGEST_NAME) -> str:
    if not isinstance(value, str) or len(value) > longest or storable(value) != value:
        raise ValueError(f"expected a short text, found {value!r:.40}")
    return value


def _count(value: object) -> int:
    if type(value) is not int or not 0 <= value <= _LATEST:
        raise ValueError(f"expected a whole number, found {value!r:.40}")
    return value
