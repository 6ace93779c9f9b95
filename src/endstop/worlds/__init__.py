"""Places for an agent to act in."""
