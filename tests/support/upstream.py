"""A scripted model endpoint on loopback, for the shapes and faults that a small real model does not produce."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from afterword.serving.overlay.search import LexicalEncoder

TOOL = {"type": "function", "function": {"name": "track", "parameters": {"type": "object"}}}
TOOL_CALL = {"id": "call_1", "type": "function", "function": {"name": "track", "arguments": '{"card": 1}'}}
FLAT_TOOL = {"type": "function", **TOOL["function"]}
ANTHROPIC_TOOL = {"name": "track", "input_schema": {"type": "object"}}
THINKING = {"type": "thinking", "thinking": "They want their card.", "signature": "c2ln"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        later = self.server.background.get(self.path.rpartition("/")[2])
        self.send(200, "application/json", [json.dumps(later or {"path": self.path})])

    def do_POST(self):
        if self.path.endswith(("moderations", "conversations", "cancel", "count_tokens")):
            self.rfile.read(int(self.headers["content-length"]))
            return self.do_GET()
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        route = self.path.partition("?")[0].removeprefix("/v1/")
        self.server.requests.append(body)
        self.server.headers.append(self.headers)
        if status := self.server.fails(body) or (route == "messages" and breaks_anthropics_rules(body) and 400):
            return self.send(status, "application/json", [json.dumps({"error": {"message": "Scripted."}})])
        self.text, self.number = self.server.says(body) or self.server.text, len(self.server.requests)
        if route == "embeddings":
            rows = enumerate(LexicalEncoder().encode(body["input"]).tolist())
            data = [{"index": index, "embedding": vector} for index, vector in rows]
            return self.send(200, "application/json", [json.dumps({"data": data})])
        whole, events = {"responses": self.response, "messages": self.message}.get(route, self.chat)(body)
        if not body.get("stream"):
            return self.send(200, "application/json", [json.dumps(whole)])
        if "type" in events[0]:
            return self.send(
                200, "text/event-stream", [f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events]
            )
        return self.send(
            200, "text/event-stream", [f"data: {data}\n\n" for data in [*map(json.dumps, events), "[DONE]"]]
        )

    def chat(self, body):
        def shaped(kind, *choices):
            return {"id": f"chatcmpl-{self.number}", "object": kind, "created": 1, "model": "m", "choices": choices}

        choices, chunks = [], []
        for index in range(body.get("n") or 1):
            text = self.text + "!" * index
            message, deltas, finish = {"content": text}, [{"content": text[:3]}, {"content": text[3:]}], "stop"
            if body.get("tools") and body["messages"][-1]["role"] != "tool":
                halves = (
                    TOOL_CALL | {"function": {"name": "track", "arguments": '{"card"'}},
                    {"function": {"arguments": ": 1}"}},
                )
                message, finish = {"content": None, "tool_calls": [TOOL_CALL]}, "tool_calls"
                deltas = [{"tool_calls": [{"index": 0, **half}]} for half in halves]
            choices.append({"index": index, "message": {"role": "assistant", **message}, "finish_reason": finish})
            chunks += [{"index": index, "delta": {"role": "assistant", **delta}} for delta in deltas]
            chunks.append({"index": index, "delta": {}, "finish_reason": finish})
        return shaped("chat.completion", *choices), [shaped("chat.completion.chunk", chunk) for chunk in chunks]

    def response(self, body):
        part = {"type": "output_text", "text": self.text, "annotations": []}
        item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}
        kinds = [tool["type"] for tool in body.get("tools", ()) if "_call_output" not in json.dumps(body)]
        if "function" in kinds:
            item = {"type": "function_call", "call_id": "call_1", **TOOL_CALL["function"]}
        if "custom" in kinds:
            item = {"type": "custom_tool_call", "call_id": "call_1", "name": "sql", "input": "select 1"}
        whole = {
            "id": f"resp_{self.number}",
            "object": "response",
            "model": "m",
            "status": "completed",
            "output": [item],
        }
        opened, place = whole | {"status": "queued", "output": []}, {"output_index": 0, "content_index": 0}
        events = [
            {"type": "response.created", "response": opened},
            {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
            {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
            *(
                {"type": "response.output_text.delta", **place, "delta": text}
                for text in (self.text[:3], self.text[3:])
            ),
            {"type": "response.output_text.done", **place, "text": self.text},
            {"type": "response.completed", "response": whole},
        ]
        if body.get("background"):
            self.server.background[whole["id"]] = whole
        return opened if body.get("background") else whole, events

    def message(self, body):
        block, reason = {"type": "text", "text": self.text}, "end_turn"
        start, deltas = {"text": ""}, [{"type": "text_delta", "text": text} for text in (self.text[:3], self.text[3:])]
        if body.get("tools") and "tool_result" not in json.dumps(body):
            name = body["tools"][0]["name"]
            block, reason = {"type": "tool_use", "id": "call_1", "name": name, "input": {"card": 1}}, "tool_use"
            start, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": t} for t in ('{"card"', ":1}")]
        usage = {"input_tokens": 9, "output_tokens": 3}
        head = {"id": f"msg_{self.number}", "type": "message", "role": "assistant", "model": "m", "usage": usage}
        events = [
            {"type": "message_start", "message": head | {"content": [], "stop_reason": None}},
            {"type": "content_block_start", "index": 0, "content_block": THINKING | {"thinking": ""}},
            {"type": "content_block_delta", "index": 0, "delta": THINKING | {"type": "thinking_delta"}},
            {"type": "content_block_stop", "index": 0},
            {"type": "content_block_start", "index": 1, "content_block": block | start},
            {"type": "ping"},
            *({"type": "content_block_delta", "index": 1, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 1},
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 3}},
            {"type": "message_stop"},
        ]
        return head | {"content": [THINKING, block], "stop_reason": reason}, events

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


def breaks_anthropics_rules(body):
    """The user speaks first, no field is foreign, and the results of tools come straight after their calls."""
    messages, awaited = body["messages"], []
    for message in messages:
        blocks = message["content"] if isinstance(message["content"], list) else []
        if message.keys() != {"role", "content"} or [b.get("tool_use_id") for b in blocks[: len(awaited)]] != awaited:
            return True
        awaited = [block["id"] for block in blocks if block["type"] == "tool_use"]
    return messages[0]["role"] != "user" or "afterword" in body


@contextmanager
def scripted_model():
    """For a request, `says` may give a text and `fails` a status. `goes_on` is asked after a stream's first event.

    If it says no, the stream ends `cut_at` characters later.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.headers, server.text = [], [], "It is on its way."
        server.says, server.fails, server.goes_on = lambda _: None, lambda _: None, lambda: True
        server.cut_at, server.states_length, server.background = 0, True, {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.base_url = f"{server.url}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
