"""An OpenAI-compatible endpoint on loopback whose replies a test scripts, for faults and for speed."""

import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """A reply sent as it is."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)


def completion(content, finish="stop", **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content, **message}}
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
    return {"id": "1", "object": "chat.completion", "created": 0, "model": "fake", "choices": [choice], "usage": usage}


def is_for_writer(request):
    return request["messages"][0]["content"].startswith("You write one rule")


def copycat(request):
    """Obey a quoted answer in the guidance, else repeat the first example's answer."""
    messages = request["messages"]
    if rule := re.search(r'<guidance>[^"]*"([^"]+)"', messages[-1]["content"]):
        return rule[1]
    return next((m["content"] for m in messages if m["role"] == "assistant"), "no idea")


class FakeEndpoint(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.reply = copycat
        self.serves = {"/v1/chat/completions", "/v1/embeddings"}
        self.last_headers = {}

    def settings(self, extra=""):
        return f'[models.target]\nmodel = "fake"\nbase_url = "{self.url}"\nretries = 0\n{extra}\n'


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path in self.server.serves:
            self.server.requests.append(request)
            self.server.last_headers = self.headers
            reply = self.server.reply(request)
        else:
            reply = Raw(404, {"error": {"message": f"There is no {self.path}."}})
        if not isinstance(reply, Raw):
            reply = Raw(200, reply if isinstance(reply, dict) else completion(reply))
        body = json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def fake_endpoint():
    with FakeEndpoint() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
