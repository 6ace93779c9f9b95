"""What `endstop demo` runs. It is an example, and no part of the public API."""
