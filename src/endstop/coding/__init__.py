"""Coding agents: one vocabulary for their tools, and what their shell commands do."""
