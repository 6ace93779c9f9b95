"""The errors that have an HTTP status of their own."""

from endstop.core.errors import EndstopError


class NotFound(EndstopError):
    """There is no such thing here."""


class BadInput(EndstopError):
    """The request would be refused whatever the state of the run."""


class Forbidden(EndstopError):
    """The caller's token does not allow it."""
