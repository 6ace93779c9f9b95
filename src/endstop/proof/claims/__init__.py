"""Claim checks: whether a statement follows from a rulebook and the facts."""

from endstop.proof.claims.guard import ClaimGuard
from endstop.proof.claims.result import ClaimResult, Reading
from endstop.proof.claims.rulebook import Rulebook, load_rulebook, parse_rulebook
from endstop.proof.claims.translation import check_text
from endstop.proof.claims.verdicts import check_claim

__all__ = [
    "ClaimGuard", "ClaimResult", "Reading", "Rulebook", "check_claim", "check_text", "load_rulebook", "parse_rulebook",
]  # fmt: skip
