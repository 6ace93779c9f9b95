"""Browser tools on real Chromium, which reaches listed sites only and changes nothing without approval."""

from endstop.tools.ready import Site
from endstop.worlds.web.browser import Browser

__all__ = ["Browser", "Site"]
