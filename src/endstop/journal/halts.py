"""The halts that are in force. A store refuses the intent of any write that one of them covers."""

from typing import NamedTuple

from endstop.journal.tables import Statement, Tables

# The table is all but empty, and for `in` or an index SQLite would build a temporary one before every write.
COVERING = "from halts where (policy || '' = '' or policy = {policy}) and (tool || '' = '' or tool = {tool})"


class HaltRow(NamedTuple):
    """A stored halt. An empty `policy` or `tool` stands for every one."""

    policy: str
    tool: str
    who: str
    reason: str
    at: int

    def covers(self, policy: str, tool: str) -> bool:
        return self.policy in ("", policy) and self.tool in ("", tool)

    def describe(self) -> str:
        what = f"{self.tool or 'every write'}{f' under the policy {self.policy}' if self.policy else ''}"
        return f"{self.who} has halted {what}: {self.reason}"

    def imposing(self) -> Statement:
        again = "do update set who = excluded.who, reason = excluded.reason, at = excluded.at"
        return f"insert into halts values (?, ?, ?, ?, ?) on conflict (policy, tool) {again}", [self]

    def lifting(self) -> Statement:
        return "delete from halts where policy = ? and tool = ?", [(self.policy, self.tool)]


def halts_in(tables: Tables) -> list[HaltRow]:
    return list(map(HaltRow._make, tables.query("select * from halts order by policy, tool")))


def halt_of(tables: Tables, policy: str, tool: str) -> HaltRow | None:
    """A halt that covers the tool, if there is one."""
    return next((halt for halt in halts_in(tables) if halt.covers(policy, tool)), None)
