"""The definitions under which a proxy first saw its tools. A server can change a tool after its user has vetted it."""

from dataclasses import dataclass

from mcp import types

from endstop.core import events as ev
from endstop.core.codec import Json, digest, dumps, jsonable, loads, to_bytes
from endstop.core.decisions import Approve
from endstop.core.effects import ToolCall
from endstop.core.errors import JournalError
from endstop.journal import Store
from endstop.journal.store import PINS_PREFIX
from endstop.kernel.guard import Guard, Verdict
from endstop.kernel.run import Run
from endstop.runtime.runs import Runs

FORMAT = 1
ROLE = "tool-change"

_PINNED = {"title", "description", "input_schema", "output_schema", "annotations"}
_SHOWN_CHARS = 2000


@dataclass(frozen=True)
class Change:
    before: dict[str, Json]
    text: str


class Pins(Guard):
    """Asks for approval of each call to a changed tool, until one is approved.

    The definitions are kept in an inbox of the journal, under `name`, where the first to post under a key wins.
    """

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name, self._box = store, name, PINS_PREFIX + name
        self._pinned: dict[str, list[dict[str, Json]]] = {}
        self._read = 0
        self.changes: dict[str, Change] = {}

    async def on_call(self, run: Run, call: ToolCall) -> Verdict | None:
        change = self.changes.get(call.tool)
        return Verdict("ask", change.text, role=ROLE) if change else None

    def see(self, name: str, tool: types.Tool) -> Change | None:
        """Pin a tool that is new. For one that is not, note how it differs, if it does."""
        now = _definition(tool)
        self._catch_up()
        if name not in self._pinned:
            self._pin(name, now)
        self.changes.pop(name, None)
        if (before := self._pinned[name][-1]) != now:
            fields = sorted(key for key in before.keys() | now.keys() if before.get(key) != now.get(key))
            parts = [f"Its {key} was {_shown(before.get(key))} and is now {_shown(now.get(key))}." for key in fields]
            text = f"The definition of {name} has changed (to {digest(now)}). {' '.join(parts)}"
            self.changes[name] = Change(before, text)
        return self.changes.get(name)

    def accept(self, name: str, tool: types.Tool, run_id: str) -> bool:
        """Pin the new definition if a person approved of this very one in the run. It may have changed since."""
        now, asked = _definition(tool), set()
        for entry in Runs(self._store).events(run_id):
            event = entry.event
            if isinstance(event, ev.Awaiting) and event.role == ROLE:
                if event.text.startswith(f"The definition of {name} has changed (to {digest(now)})"):
                    asked.add(event.pending)
            elif isinstance(event, ev.Decided) and event.pending in asked and isinstance(event.decision, Approve):
                self._pin(name, now)
                self.changes.pop(name, None)
                return True
        return False

    def _pin(self, name: str, definition: dict[str, Json]) -> None:
        body = dumps({"format": FORMAT, "tool": name, "definition": definition})
        self._store.post(self._box, f"{len(self._pinned.get(name, ()))} {name}", to_bytes(body))
        self._catch_up()

    def _catch_up(self) -> None:
        for number, body in self._store.inbox(self._box, self._read):
            pin = loads(body.decode("utf-8", "surrogatepass"))
            if pin["format"] != FORMAT:
                raise JournalError(f"The tools of {self._name!r} were pinned by a newer Endstop. Upgrade it.")
            self._pinned.setdefault(pin["tool"], []).append(pin["definition"])
            self._read = number


def _definition(tool: types.Tool) -> dict[str, Json]:
    plain: dict[str, Json] = jsonable(tool.model_dump(mode="json", by_alias=True, exclude_none=True, include=_PINNED))
    return plain


def _shown(value: Json) -> str:
    text = dumps(value)
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}... ({len(text):,} characters in all)"
