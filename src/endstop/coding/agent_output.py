"""What coding agents say only in text: who wrote a prompt, how a command ended, and whether a call was refused."""

import re
import shlex
from collections.abc import Mapping

_INJECTED = re.compile(
    r"\s*(<(?!command-(name|message)>|bash-input>|image\b)[a-z]+[-_ ][-\w ]+[^<>]*>|<skill>"
    r"|# AGENTS\.md instructions|\[Request interrupted|Caveat: The messages below|Stop hook feedback:"
    r"|This session is being continued from)"
)
# Codex puts the code above the output and Gemini CLI below it, so that no command's own output can pass for it.
_CODE_ABOVE = re.compile(
    r"(?:(?:Chunk ID: |Wall time: ).*\n|Output:\n(?=Exit code: ))*"
    r"(?:Exit code:?|Process exited with code) (-?\d{1,10})\b"
)
_HEADER = re.compile(r"\A(?:(?:Chunk ID: |Wall time: |Process |Original token count: ).*\n)+Output:\n?")
_WRAPPED = re.compile(r"<untrusted_context>\n(.*)\n</untrusted_context>", re.DOTALL)
_CODE_BELOW = re.compile(
    r"\nExit Code: (-?\d{1,10})(?:\n(?:Signal|Background PIDs|Process Group PGID): .*|\n</untrusted_context>)*\s*\Z"
)
_BACKGROUND = re.compile(r"Command (is )?(running in|was manually|moved to|did not complete).{0,80}background")
_REFUSAL = re.compile(
    r"(<tool_use_error>)?(PreToolUse:|Command blocked by PreToolUse|Tool (call|execution) (blocked|denied)"
    r"|The user doesn't want to|Claude requested permissions|Permission (to use|for this)|\[Operation Cancelled\]"
    r"|This (Bash )?command (requires approval|contains multiple operations)|(exec command|patch) rejected"
    r"|Path not in workspace)"
)


def is_from_user(prompt: str) -> bool:
    """Whether a person wrote a prompt. The agents send their own notices, and sub-agents' reports, as prompts too."""
    return not _INJECTED.match(prompt)


def exit_code(output: str) -> int | None:
    """The exit code in a shell tool's output, if it states one."""
    found = _CODE_ABOVE.match(output) or _CODE_BELOW.search(output[-500:])
    return int(found[1]) if found else None


def bare_output(output: str) -> str:
    """A result without what Codex puts above it for the model, or Gemini CLI round it."""
    return found[1] if (found := _WRAPPED.fullmatch(output)) else _HEADER.sub("", output, 1)


def is_in_background(args: Mapping[str, object], output: str) -> bool:
    """Whether a command was left running, so that its result does not say how it ends."""
    return any(args.get(name) is True for name in ("run_in_background", "is_background")) or bool(
        _BACKGROUND.match(output)
    )


def is_refusal(output: str) -> bool:
    """Whether a failed call's output says that a hook, a setting or a person stopped it before it ran."""
    return bool(_REFUSAL.match(output)) and "this call was stopped while running" not in output


def shell_text(command: object) -> str | None:
    """A command that is given as text or as words, as shell text. `None` if it is neither."""
    if type(command) is not list or not all(type(word) is str for word in command):
        return command if type(command) is str else None
    is_script = len(command) == 3 and command[0].endswith("sh") and command[1] in ("-c", "-lc")
    return str(command[2]) if is_script else shlex.join(command)
