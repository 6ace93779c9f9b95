"""How a proxy is set up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from endstop.core.codec import Json
from endstop.core.outcome import Pending
from endstop.core.results import Mode
from endstop.integrations.mcp.upstream import CALL_SECONDS
from endstop.journal import Journal
from endstop.policy import Policy


@dataclass(frozen=True)
class Settings:
    """A proxy's settings. With a `run_id`, all of a caller's connections share that run; otherwise each has its own.

    `elicit` lets the person at the client approve: outside a team, in `roles`. `on_pending` hears of what is left for
    the journal.
    """

    policy: Policy
    journal: Journal
    run_id: str | None = None
    context: Mapping[str, Json] | None = None
    mode: Mode = "enforce"
    elicit: bool = True
    timeout: float = CALL_SECONDS
    approval_seconds: float | None = None
    on_pending: Callable[[Pending], object] = lambda pending: None
    facts: Mapping[str, Callable[..., Any]] | None = None
    roles: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        """What the proxy's runs are named after, and its tools are pinned under."""
        return f"mcp-{self.policy.name[:150]}" if self.run_id is None else self.run_id
