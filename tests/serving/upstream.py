"""A scripted model endpoint on loopback, for the shapes and faults that a small real model does not produce."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from afterword.serving.lexical import LexicalEncoder

TOOL = {"type": "function", "function": {"name": "track", "parameters": {"type": "object"}}}
TOOL_CALL = {"id": "call_1", "type": "function", "function": {"name": "track", "arguments": '{"card": 1}'}}
FLAT_TOOL = {"type": "function", **TOOL["function"]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, "application/json", [json.dumps({"path": self.path})])

    def do_POST(self):
        if self.path.endswith(("moderations", "conversations", "cancel")):
            self.rfile.read(int(self.headers["content-length"]))
            return self.do_GET()
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(body)
        self.server.headers.append(self.headers)
        if status := self.server.fails(body):
            return self.send(status, "application/json", [json.dumps({"error": {"message": "Scripted."}})])
        self.text = self.server.says(body) or self.server.text
        if self.path.endswith("embeddings"):
            rows = enumerate(LexicalEncoder().encode(body["input"]).tolist())
            data = [{"index": index, "embedding": vector} for index, vector in rows]
            return self.send(200, "application/json", [json.dumps({"data": data})])
        whole, events = (self.response if self.path.endswith("responses") else self.chat)(body)
        if not body.get("stream"):
            return self.send(200, "application/json", [json.dumps(whole)])
        return self.send(
            200, "text/event-stream", [f"data: {data}\n\n" for data in [*map(json.dumps, events), "[DONE]"]]
        )

    def chat(self, body):
        text = self.text
        message, deltas, finish = {"content": text}, [{"content": text[:3]}, {"content": text[3:]}], "stop"
        if body.get("tools") and body["messages"][-1]["role"] != "tool":
            halves = (
                TOOL_CALL | {"function": {"name": "track", "arguments": '{"card"'}},
                {"function": {"arguments": ": 1}"}},
            )
            message, finish = {"content": None, "tool_calls": [TOOL_CALL]}, "tool_calls"
            deltas = [{"tool_calls": [{"index": 0, **half}]} for half in halves]

        def shaped(kind, **choice):
            return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": "m", "choices": [{"index": 0, **choice}]}

        chunks = [shaped("chat.completion.chunk", delta={"role": "assistant", **delta}) for delta in deltas]
        last = shaped("chat.completion.chunk", delta={}, finish_reason=finish)
        return shaped("chat.completion", message={"role": "assistant", **message}, finish_reason=finish), [
            *chunks,
            last,
        ]

    def response(self, body):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": self.text}]}
        if body.get("tools") and "function_call_output" not in json.dumps(body):
            item = {"type": "function_call", "call_id": "call_1", **TOOL_CALL["function"]}
        whole = {
            "id": f"resp_{len(self.server.requests)}",
            "object": "response",
            "status": "completed",
            "output": [item],
        }
        delta = {"type": "response.output_text.delta", "delta": self.text}
        return whole, [delta, {"type": "response.completed", "response": whole}]

    def send(self, status, kind, pieces):
        self.send_response(status)
        self.send_header("content-type", kind)
        if self.server.states_length:
            self.send_header("content-length", str(sum(map(len, pieces))))
        self.send_header("retry-after", "7")
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(pieces[0].encode())
            rest = "".join(pieces[1:])
            self.wfile.write((rest if self.server.goes_on() else rest[: self.server.cut_at]).encode())

    def log_message(self, *_):
        pass


@contextmanager
def scripted_model():
    """For a request, `says` may give a text and `fails` a status. `goes_on` is asked after a stream's first event.

    If it says no, the stream ends `cut_at` characters later.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.headers, server.text = [], [], "It is on its way."
        server.says, server.fails, server.goes_on = lambda _: None, lambda _: None, lambda: True
        server.cut_at, server.states_length = 0, True
        server.base_url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
