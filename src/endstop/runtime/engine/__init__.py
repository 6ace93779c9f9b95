"""Carries out the gate's decisions: the journal, locks, guards and tools of a run that this process owns."""
