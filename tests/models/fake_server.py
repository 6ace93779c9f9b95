"""A server on loopback that plays given responses, and builders for each provider's."""

import asyncio
import json
import struct
import threading
import zlib
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from endstop.core.messages import user
from endstop.core.model import ModelError, ModelRequest, Options, ToolSpec
from endstop.core.transcript import Transcript
from endstop.models import Anthropic, Bridge, OpenAIChat, OpenAIResponses

KEY = "test-key-123456"
AWS = {"region_name": "us-east-1", "aws_access_key_id": "made-up", "aws_secret_access_key": "made-up"}
PIXEL = "data:image/png;base64,iVBORw0KGgo="
TOOLS = tuple(
    ToolSpec(name, "A tool.", {"type": "object", "properties": {"amount": {"type": "number"}}})
    for name in ("pay", "ping", "ping_all")
)
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}


@dataclass
class Response:
    """After `body`, the server may `drop` the connection, `hang`, or `ping` for ever. `step` bytes go at a time."""

    body: str | bytes
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})
    then: str = ""
    step: int = 2**20


def whole(value, status=200, **headers):
    named = {name.replace("_", "-"): text for name, text in headers.items()}
    return Response(json.dumps(value), status, {"content-type": "application/json"} | named)


def stream(*events, **options):
    return Response("".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events), **options)


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(arguments=None, name=None, **fields):
    return chunk(tool_calls=[fields | {"function": {"name": name, "arguments": arguments}}])


def chat(*chunks, finish="stop", usage=USAGE):
    return stream(*chunks, chunk(finish), {"choices": [], "usage": usage}, "[DONE]")


def claude(*blocks, stop="end_turn", usage=None, **end):
    """Each block is its start, followed by its deltas."""
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": 100} | (usage or {})}}]
    for index, (start, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
    ending = {"type": "message_delta", "delta": {"stop_reason": stop} | end, "usage": {"output_tokens": 10}}
    return stream(*events, ending, {"type": "message_stop"})


def responses(*items, status="completed", before=(), **fields):
    usage = {"input_tokens": 100, "output_tokens": 10}
    response = {"status": status, "output": items, "usage": usage} | fields
    return stream(*before, {"type": f"response.{status}", "response": response})


def output_text(text, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": text}]} | fields


def candidate(*parts, finish="STOP", **usage):
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 10} | usage
    chosen = {"content": {"role": "model", "parts": parts}, "finishReason": finish}
    return {"candidates": [chosen], "usageMetadata": counts, "modelVersion": "gemini-2.5-flash"}


def converse(*deltas, stop="end_turn", **usage):
    """Bedrock's stream. Each delta is a block of its own."""
    events = [("messageStart", {"role": "assistant"})]
    for at, delta in enumerate(deltas):
        if "toolUse" in delta:
            start = {"toolUse": delta.get("start", {"toolUseId": "c1", "name": "pay"})}
            delta = {"toolUse": delta["toolUse"]}
            events.append(("contentBlockStart", {"contentBlockIndex": at, "start": start}))
        pieces = [{"reasoningContent": {k: v}} for k, v in delta.get("reasoningContent", {}).items()] or [delta]
        events += [("contentBlockDelta", {"contentBlockIndex": at, "delta": piece}) for piece in pieces]
    counts = {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110} | usage
    return aws_stream(
        *events, *([("messageStop", {"stopReason": stop}), ("metadata", {"usage": counts})] if stop else [])
    )


def aws_stream(*events):
    body = b""
    for kind, payload in events:
        sort = b"exception" if kind.endswith("Exception") else b"event"
        fields = {b":message-type": sort, b":%s-type" % sort: kind.encode()}
        head = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in fields.items())
        data = json.dumps(payload).encode()
        prelude = struct.pack(">II", 16 + len(head) + len(data), len(head))
        frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + data
        body += frame + struct.pack(">I", zlib.crc32(frame))
    return Response(body, headers={"content-type": "application/vnd.amazon.eventstream"})


# Each API's class, a reply that says some text, and one that pays 1.
DIRECT = {
    "chat": (
        OpenAIChat,
        lambda text: chat(chunk(content=text)),
        chat(fragment('{"amount": 1}', "pay", id="c1", index=0), finish="tool_calls"),
    ),
    "responses": (
        OpenAIResponses,
        lambda text: responses(output_text(text)),
        responses({"type": "function_call", "call_id": "c1", "name": "pay", "arguments": '{"amount": 1}'}),
    ),
    "anthropic": (
        Anthropic,
        lambda text: claude([{"type": "text", "text": ""}, {"text": text}]),
        claude([{"type": "tool_use", "id": "c1", "name": "pay"}, {"partial_json": '{"amount": 1}'}], stop="tool_use"),
    ),
}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        server = self.server
        response = self.respond(self.read_request())
        self.send_response(response.status)
        for name, text in (response.headers | {"transfer-encoding": "chunked"}).items():
            self.send_header(name, text)
        self.end_headers()
        body = response.body.encode() if isinstance(response.body, str) else response.body
        for at in range(0, len(body), response.step):
            self.send_piece(body[at : at + response.step])
        while response.then in ("hang", "ping") and not server.stopping.wait(0.02):
            if response.then == "ping":
                self.send_piece(b": still here\n\n")
        if response.then:
            self.close_connection = True
        else:
            self.send_piece(b"")

    def read_request(self):
        server = self.server
        server.raw.append(raw := self.rfile.read(int(self.headers["content-length"])).decode())
        server.requests.append(request := json.loads(raw))
        server.heads.append({"path": self.path} | {name.lower(): text for name, text in self.headers.items()})
        return request

    def respond(self, request):
        server = self.server
        response = server.script[min(len(server.requests), len(server.script)) - 1]
        return response(self.path, request) if callable(response) else response

    def send_piece(self, piece):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def handle(self):
        self.server.hung_up.append(ended := threading.Event())
        with suppress(ConnectionError):
            super().handle()
        ended.set()

    def log_message(self, *_):
        pass


@contextmanager
def serving(*script, handler=Handler):
    """The last response is played again for any further request. One may be a function of the path and the body."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.script, server.url = script, f"http://127.0.0.1:{server.server_port}"
        server.raw, server.requests, server.heads, server.hung_up = [], [], [], []
        server.stopping = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()


def connected(kind, server, name="m", **settings):
    if kind is Anthropic:
        pytest.importorskip("anthropic")
    return kind(name, **{"base_url": server.url, "api_key": KEY} | settings)


def gemini(server, name="gemini-2.5-flash", **settings):
    pytest.importorskip("google.genai")
    return Bridge(f"google:{name}", base_url=server.url, api_key=KEY, **settings)


def ask(model, *messages, tools=TOOLS, on_text=None, **options):
    """The model's reply, or its error."""
    request = ModelRequest(Transcript(messages or [user("go")]), tools, Options(**options), on_text)
    try:
        return asyncio.run(model.complete(request))
    except ModelError as error:
        return error


def answer(response, kind=OpenAIChat, name="m", on_text=None, **settings):
    with serving(response) as server:
        return ask(connected(kind, server, name, **settings), on_text=on_text)


def calls(reply):
    assert not isinstance(reply, ModelError), reply
    assert not reply.problem
    return [(call.tool, call.args) for call in reply.calls]


def payer(paid):
    def pay(amount: float) -> str:
        """Pay."""
        paid.append(amount)
        return "paid"

    return pay
