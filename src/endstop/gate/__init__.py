"""The decisions about a call. Nothing here does I/O, awaits or reads a clock."""
