"""Runs a coding agent against a model on loopback that makes the given calls, one a turn.

    python fake_model.py AGENT PROGRAM CALL...

A call is a shell command, `[TOOL, ARGUMENTS]` in JSON, or nothing for an answer. This is started in a network namespace
of its own, with the agent's whole environment.
"""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

AGENT, PROGRAM, *COMMANDS = sys.argv[1:]
NUMBERS = count()
SHELLS = {
    "claude-code": ("Bash", "command"),
    "codex": ("exec_command", "cmd"),
    "gemini": ("run_shell_command", "command"),
}
ALLOWED = "Bash,Read,Write,Edit,Grep,mcp__notes"
NOTES = {"command": sys.executable, "args": [str(Path(__file__).with_name("notes_server.py"))]}
SERVERS = {"mcpServers": {"notes": NOTES} if any("notes" in each for each in COMMANDS) else {}}


def next_call():
    command, (shell, name) = COMMANDS.pop(0) if COMMANDS else "", SHELLS[AGENT]
    return json.loads(command) if command.startswith("[") else (shell if command else None, {name: command})


def anthropic(id, tool, args):
    block = (
        {"type": "tool_use", "id": f"toolu_{id}", "name": tool, "input": {}} if tool else {"type": "text", "text": ""}
    )
    delta = {"type": "input_json_delta", "partial_json": json.dumps(args)}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": delta if tool else {"type": "text_delta", "text": "Done."},
        },
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if tool else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(id, tool, args):
    space, _, name = str(tool).rpartition("__")
    call = {"call_id": f"call_{id}", "name": name} | ({"namespace": space} if space else {})
    if type(args) is str:
        call |= {"type": "custom_tool_call", "input": args}
    else:
        call |= {"type": "function_call", "arguments": json.dumps(args)}
    done = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    return [
        {"type": "response.created", "response": {"id": f"r{id}"}},
        {"type": "response.output_item.done", "item": call if tool else done},
        {"type": "response.completed", "response": {"id": f"r{id}"}},
    ]


def google(id, tool, args):
    part = {"functionCall": {"name": tool, "args": args}} if tool else {"text": "Done."}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


class Model(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        call = None, {}
        if request.get("tools"):
            Path.home().joinpath("prompt.json").write_text(json.dumps(request))
            call = next_call()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in {"claude-code": anthropic, "codex": openai, "gemini": google}[AGENT](next(NUMBERS), *call):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())


def claude_code(url):
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "made-up", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    words = ["--mcp-config", json.dumps(SERVERS), "--allowedTools", ALLOWED]
    return [*words, "--permission-mode", "default", "-p", "Go."], env


def codex(url):
    Path.home().joinpath(".codex").mkdir(exist_ok=True)
    Path.home().joinpath(".codex/config.toml").write_text(
        f"""
        model = "gpt-5.5"
        model_provider = "fake"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        otel = {{exporter = "none", metrics_exporter = "none"}}
        features.plugins = false
        model_providers.fake = {{name = "fake", base_url = "{url}/v1", wire_api = "responses"}}
        projects."{Path.cwd()}".trust_level = "trusted"
        """
        + "".join(
            f"[mcp_servers.{name}]\ncommand = {json.dumps(server['command'])}\nargs = {json.dumps(server['args'])}\n"
            'required = true\nstartup_timeout_sec = 60\ndefault_tools_approval_mode = "approve"\n'
            for name, server in SERVERS["mcpServers"].items()
        )
    )
    return ["exec", "--dangerously-bypass-hook-trust", "--sandbox", "workspace-write", "Go."], {}


def gemini(url):
    settings = {
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "general": {"enableAutoUpdate": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
    }
    Path.home().joinpath(".gemini").mkdir(exist_ok=True)
    Path.home().joinpath(".gemini/settings.json").write_text(json.dumps(settings | SERVERS))
    env = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "made-up", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    return [
        "-m",
        "gemini-2.5-flash",
        "--approval-mode",
        "auto_edit",
        "--allowed-tools",
        "run_shell_command,mcp_notes_add_note",
        "-p",
        "Go.",
    ], env


def answer_questions(env):
    """Drive Claude Code as its SDK does, and say yes to a question only if the command has `yes` in it.

    A command that waits is interrupted once it has begun.
    """
    words = [
        PROGRAM,
        "--permission-mode",
        "default",
        "--allowedTools",
        "Bash",
        "--permission-prompt-tool",
        "stdio",
        "-p",
    ]
    words += ["--verbose", "--input-format", "stream-json", "--output-format", "stream-json"]
    with subprocess.Popen(words, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as agent:

        def send(**message):
            print(json.dumps(message), file=agent.stdin, flush=True)

        send(type="user", message={"role": "user", "content": "Go."})
        for said in map(json.loads, agent.stdout):
            if said["type"] == "control_request":
                given = said["request"]["input"]
                is_yes = "yes" in given["command"]
                answer = (
                    {"behavior": "allow", "updatedInput": given} if is_yes else {"behavior": "deny", "message": "No."}
                )
                send(
                    type="control_response",
                    response={"subtype": "success", "request_id": said["request_id"], "response": answer},
                )
                if "sleep" in given["command"]:
                    while not Path("yes-begun").exists():
                        time.sleep(0.05)
                    send(type="control_request", request_id="stop", request={"subtype": "interrupt"})
            elif said["type"] == "result" and COMMANDS:
                send(type="user", message={"role": "user", "content": "Go on."})
            elif said["type"] == "result":
                agent.stdin.close()
    return agent.returncode


def bring_up_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this in a network namespace of its own."
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP


bring_up_loopback()
server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
words, env = {"claude-code": claude_code, "codex": codex, "gemini": gemini}[AGENT](
    f"http://127.0.0.1:{server.server_port}"
)
if "CLAUDE_CODE_ENTRYPOINT" in os.environ:
    sys.exit(answer_questions(os.environ | env))
sys.exit(subprocess.run([PROGRAM, *words], env=os.environ | env, stdin=subprocess.DEVNULL, timeout=300).returncode)
