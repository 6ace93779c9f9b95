"""The scheduler, the `Run` handle, and the fold of a run's events. Nothing here does I/O."""
