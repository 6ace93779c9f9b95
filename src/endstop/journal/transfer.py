"""Moves streams between stores, hash for hash, directly or through a file.

The file is JSON Lines: a header, then for each stream a line with its name, summary and notes and one for each of
its rows, and last a count, by which a file that was cut short is known.
"""

import io
import json
import os
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from math import isfinite
from typing import IO, Any, NamedTuple

from endstop.core.compression import DAMAGED, decompressed
from endstop.core.errors import JournalError, RunBusy, UsageError
from endstop.core.files import open_to_read
from endstop.journal.chain import BrokenChain, Row, verified
from endstop.journal.index import ERASED, TITLE_CHARS, Summary, storable
from endstop.journal.store import SHARED_PREFIX, Note, Store, boxes_of

FORMAT = 1
MAX_LINE_BYTES = 256 * 2**20

_MARK = "endstop_export"
_LONGEST_NAME = 500
_LATEST = 253_402_300_799_000_000  # the end of the year 9999


class Parcel(NamedTuple):
    """One stream, and all that goes with it."""

    stream: str
    rows: list[Row]
    summary: Summary | None
    notes: list[Note]


@dataclass
class Moved:
    """`present` counts the streams that the target already had whole."""

    runs: int = 0
    shared: int = 0
    events: int = 0
    present: int = 0

    def count(self, stream: str, events: int) -> None:
        is_shared = stream.startswith(SHARED_PREFIX)
        self.runs, self.shared, self.events = self.runs + (not is_shared), self.shared + is_shared, self.events + events


@contextmanager
def _at_rest(store: Store, stream: str) -> Iterator[None]:
    if (release := store.try_lock(f"{stream} turn" if stream.startswith(SHARED_PREFIX) else stream)) is None:
        raise RunBusy(f"{stream!r} is at work in {store.location}. Stop its worker or let it finish, and try again.")
    try:
        yield
    finally:
        release()


def parcels_in(store: Store, run_ids: Sequence[str] = (), *, shared: bool = True) -> Iterator[Parcel]:
    """These runs, or all. Shared state comes last, so that it accounts for all that the runs have done."""
    streams = store.streams()
    for missing in sorted(set(run_ids).difference(streams)):
        raise UsageError(f"There is no run {missing!r} in {store.location}. `endstop runs list` shows those there are.")
    names = [*(run_ids or streams), *(each for each in streams if shared and each.startswith(SHARED_PREFIX))]
    for stream in sorted(dict.fromkeys(names), key=lambda name: name.startswith(SHARED_PREFIX)):
        if not shared and stream.startswith(SHARED_PREFIX):
            continue
        with _at_rest(store, stream):
            notes = [note for box in boxes_of(stream) for note in store.notes(box)]
            parcel = Parcel(stream, list(verified(store.read(stream))), store.summary(stream), notes)
        if not parcel.rows:
            raise JournalError(f"The events of {stream!r} were deleted from {store.location}. Restore it first.")
        yield parcel


def deliver(parcels: Callable[[], Iterable[Parcel]], target: Store) -> Moved:
    """Check everything, then add what the target lacks, each stream all or nothing. Doing it twice does no harm."""
    for parcel in parcels():
        _lacking(target, parcel)
    moved = Moved()
    # Shared state first: if this is cut short, no run is there without the totals that limit it.
    for is_shared in (True, False):
        for parcel in (each for each in parcels() if each.stream.startswith(SHARED_PREFIX) == is_shared):
            with _at_rest(target, parcel.stream):
                rows, known = _lacking(target, parcel), target.summary(parcel.stream)
                if known and known.status == ERASED:  # an old export must not bring it back
                    rows = []
                elif rows or parcel.notes:
                    target.restore(rows, parcel.summary if rows else None, parcel.notes)
            if rows:
                moved.count(parcel.stream, len(rows))
            else:
                moved.present += 1
    return moved


def _lacking(target: Store, parcel: Parcel) -> list[Row]:
    if not (last := target.last(parcel.stream)):
        return parcel.rows
    common = min(last[-1].seq, len(parcel.rows))
    if next(target.read(parcel.stream, common - 1)).hash != parcel.rows[common - 1].hash:
        raise UsageError(
            f"{target.location} already has {parcel.stream!r}, with other events. Two histories cannot be merged. "
            "Import into another journal, or leave this stream out of the export."
        )
    return parcel.rows[common:]


def write_file(parcels: Iterable[Parcel], path: str) -> Moved:
    """A new file that only its owner can read. It appears whole or not at all."""
    if os.path.lexists(path):
        raise UsageError(f"{path} exists already, and is left as it is. Name a new file.")
    moved = Moved()
    try:
        descriptor, draft = tempfile.mkstemp(prefix=".endstop-export-", dir=os.path.dirname(path) or ".")
        try:
            with open(descriptor, "w", encoding="ascii") as file:
                print(json.dumps({_MARK: FORMAT}), file=file)
                for parcel in parcels:
                    file.writelines(f"{json.dumps(line)}\n" for line in _lines(parcel))
                    moved.count(parcel.stream, len(parcel.rows))
                print(json.dumps({"streams": moved.runs + moved.shared, "events": moved.events}), file=file, flush=True)
                os.fsync(descriptor)
            os.replace(draft, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Name a file in a folder with room.") from None
    return moved


def _lines(parcel: Parcel) -> Iterator[dict[str, object]]:
    notes = [{"box": box, "key": key, "body": _as_json(body)} for box, key, body in parcel.notes]
    summary = parcel.summary and parcel.summary._asdict()
    yield {"stream": parcel.stream, "summary": summary, "notes": notes, "hash": _checksum(parcel)}
    for row in parcel.rows:
        content = {"erased": (row.erased or b"").hex()} if row.body is None else {"body": _as_json(row.body)}
        yield {"seq": row.seq, "at": row.at, "kind": row.kind, **content, "hash": row.hash.hex()}


def _checksum(parcel: Parcel) -> str:
    """Of what no chain covers. A changed status would hide a run from the inbox, and a note may be an approval."""
    notes = [(box, key, body.hex()) for box, key, body in parcel.notes]
    return sha256(json.dumps([parcel.stream, parcel.summary, notes]).encode()).hexdigest()


def _as_json(body: bytes) -> object:
    try:
        return body.decode()
    except UnicodeDecodeError:  # it holds a lone surrogate, which JSON might join to its neighbour
        return {"base64": b64encode(body).decode()}


def _as_bytes(body: Any) -> bytes:
    return body.encode() if isinstance(body, str) else b64decode(body["base64"], validate=True)


def read_file(path: str) -> Iterator[Parcel]:
    """Each parcel, with its chain verified. The file may be compressed with gzip."""
    try:
        with open_to_read(path) as raw:
            binary = decompressed(raw)
            with io.TextIOWrapper(binary, json.detect_encoding(binary.peek(4)[:4])) as file:
                yield from _Reader(path, file).parcels()
    except DAMAGED as error:
        raise UsageError(f"{path} is cut short or damaged ({error}). Copy or export it again.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


class _Reader:
    def __init__(self, path: str, file: IO[str]) -> None:
        self._path, self._file, self._number = path, file, 0

    def parcels(self) -> Iterator[Parcel]:
        try:
            yield from self._parcels(self._records())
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

    def _parcels(self, records: Iterator[Any]) -> Iterator[Parcel]:
        if not isinstance(header := next(records, None), dict) or _MARK not in header:
            raise self._bad("this is neither a journal nor what `endstop runs export` writes")
        if _count(header[_MARK]) != FORMAT:
            raise UsageError(f"{self._path} has export format {header[_MARK]!r:.20}, not {FORMAT}. Upgrade Endstop.")
        parcel, seen, events = None, set[str](), 0
        for record in records:
            if "seq" in record and parcel:
                parcel.rows.append(_row(parcel.stream, record))
                continue
            if parcel:
                if not list(verified(parcel.rows)) or parcel.stream in seen:
                    raise self._bad(f"{parcel.stream!r} has no events, or comes twice")
                seen.add(parcel.stream)
                events += len(parcel.rows)
                yield parcel
            if "streams" in record:
                if (record["streams"], record["events"]) != (len(seen), events) or next(records, None) is not None:
                    raise self._bad("lines were removed or added")
                return
            if _checksum(parcel := _opened(record)) != record["hash"]:
                raise self._bad(f"the summary or the notes of {parcel.stream!r} were changed")
        raise self._bad("the file was cut short")

    def _bad(self, found: str) -> UsageError:
        return UsageError(f"{self._path}:{max(self._number, 1)}: {found}. Export the runs again.")


def _opened(record: dict[str, Any]) -> Parcel:
    stream, given = _text(record["stream"]), record["summary"]
    notes = [Note(note["box"], _text(note["key"]), _as_bytes(note["body"])) for note in record["notes"]]
    if any(note.box not in boxes_of(stream) for note in notes):
        raise ValueError("a note belongs to another run")
    if given is None:
        return Parcel(stream, [], None, notes)
    if not isfinite(cost := float(given["cost"])):
        raise ValueError("a cost is not finite")
    agent, status, title = _text(given["agent"]), _text(given["status"]), _text(given["title"])[:TITLE_CHARS]
    created, updated, steps, denials = (_count(given[name]) for name in ("created", "updated", "steps", "denials"))
    return Parcel(stream, [], Summary(stream, agent, status, created, updated, title, cost, steps, denials), notes)


def _row(stream: str, record: dict[str, Any]) -> Row:
    body, erased = (None, bytes.fromhex(record["erased"])) if "erased" in record else (_as_bytes(record["body"]), None)
    place = _count(record["seq"]), _count(record["at"])
    return Row(stream, *place, _text(record["kind"]), body, erased, bytes.fromhex(record["hash"]))


def _text(value: object) -> str:
    if not isinstance(value, str) or len(value) > _LONGEST_NAME or storable(value) != value:
        raise ValueError(f"expected a short text, found {value!r:.40}")
    return value


def _count(value: object) -> int:
    if type(value) is not int or not 0 <= value <= _LATEST:
        raise ValueError(f"expected a whole number, found {value!r:.40}")
    return value
