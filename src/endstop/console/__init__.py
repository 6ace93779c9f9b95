"""The HTTP service and its pages. `create_app` builds it, and `endstop serve` runs it."""

from typing import TYPE_CHECKING

from endstop.core.lazy import lazy_exports

if TYPE_CHECKING:
    from endstop.console.app import create_app
    from endstop.console.dispatch import Carrier
    from endstop.console.tokens import Caller, Tokens
    from endstop.console.webhook import Webhook
else:
    __getattr__, __dir__ = lazy_exports(
        __name__, {"app": "create_app", "dispatch": "Carrier", "tokens": "Caller Tokens", "webhook": "Webhook"}
    )

__all__ = ["Caller", "Carrier", "Tokens", "Webhook", "create_app"]
