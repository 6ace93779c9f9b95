"""The HTTP service and its pages. `endstop.console.app.create_app` builds it, and `endstop serve` runs it."""
