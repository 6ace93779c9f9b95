"""A model drafts a policy or a rulebook from a document, for a person to review."""

from endstop.proof.draft.rounds import Draft, draft, draft_sync

__all__ = ["Draft", "draft", "draft_sync"]
