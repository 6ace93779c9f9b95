"""The hook that Claude Code, Codex and Gemini CLI call before and after each of their tools."""
