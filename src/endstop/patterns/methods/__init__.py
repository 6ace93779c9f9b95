"""The patterns themselves, one method to a module. What they share is in the package above."""
