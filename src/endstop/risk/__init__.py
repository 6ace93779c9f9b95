"""How often a model does the bad things that a policy leaves possible."""
