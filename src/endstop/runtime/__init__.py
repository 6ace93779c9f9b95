"""The asyncio driver, and the ways in: `Agent`, `Gate` and `Runs`."""
