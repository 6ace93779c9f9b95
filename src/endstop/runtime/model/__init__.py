"""The model's side of a run: what a prompt holds, and the call that sends it."""
