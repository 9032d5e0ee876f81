"""A server on loopback that speaks OpenAI's format, and replies as a test tells it to."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


@dataclass
class Raw:
    """A response as it is, in place of a completion."""

    status: int
    body: Any = ""
    headers: dict = field(default_factory=dict)


def error(status, message="no", code=None, **headers):
    return Raw(status, {"error": {"message": message, "code": code}}, headers)


def prompt_of(body):
    return body["messages"][-1]["content"] if "messages" in body else body["prompt"]


def completion(body, text, finish_reason="stop", model=None, **message):
    said = (
        {"message": {"role": "assistant", "content": text, **message}}
        if "messages" in body
        else {"text": text}
    )
    return {
        "id": "reply",
        "object": "chat.completion" if "messages" in body else "text_completion",
        "created": 0,
        "model": model or f"{body['model']}-2026",
        "choices": [{"index": 0, "finish_reason": finish_reason, **said}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12},
    }


class Server(ThreadingHTTPServer):
    """`reply(body)` gives a text, a completion or a `Raw`."""

    request_queue_size, block_on_close = 256, False

    def __init__(self, reply):
        super().__init__(("127.0.0.1", 0), Handler)
        self.reply, self.calls, self.address = reply, [], f"http://127.0.0.1:{self.server_port}/v1"
        self.in_flight = self.most_in_flight = 0
        self.counting = threading.Lock()

    def model(self, **keys):
        return {"id": "hosted", "name": "api", "endpoint": self.address} | keys

    @property
    def prompts(self):
        return [prompt_of(body) for _, _, body in self.calls]

    def handle_error(self, *_):
        """A client that has given up is no fault of the server's."""


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        with server.counting:
            server.calls.append(
                (self.path, {name.lower(): value for name, value in self.headers.items()}, body)
            )
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        reply = server.reply(body)
        with server.counting:
            server.in_flight -= 1
        if not isinstance(reply, Raw):
            reply = Raw(200, completion(body, reply) if isinstance(reply, str) else reply)
        data = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        for name, value in (
            {"content-type": "application/json", "content-length": len(data)} | reply.headers
        ).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(reply):
    with Server(reply) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
