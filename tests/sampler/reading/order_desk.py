"""A scripted model in the OpenAI, Anthropic and Gemini protocols, and an OTLP endpoint that keeps what it is sent."""

import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sampler.otlp.records import LogsRequest, TraceRequest, logs_in, spans_in

ANSWER = "That is all I know about the order."
GEMINI = [f"/{version}/models/desk-1:generateContent" for version in ("v1", "v1beta")]
ISSUED = set()


def call_id():
    ISSUED.add(issued := f"call_{uuid.uuid4().hex}")
    return issued


def order_asked_for(request):
    """None once a tool has replied. Like the real APIs, refuses a result that answers no call."""
    last = (request.get("messages") or request["contents"])[-1]
    content = last.get("parts") or last["content"]
    part = content[0] if isinstance(content, list) else {"text": content}
    answered = last.get("tool_call_id") or part.get("tool_use_id")
    if answered and answered not in ISSUED:
        raise LookupError(f"{answered} answers no call")
    return None if answered or "functionResponse" in part else part["text"].split()[-1]


def gemini_reply(order, request):
    part = {"functionCall": {"name": "find_order", "args": {"order": order}}} if order else {"text": ANSWER}
    if not order and "set_model_response" in json.dumps(request.get("tools")):
        part = {"functionCall": {"name": "set_model_response", "args": {"reply": ANSWER}}}
    return {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


def completion(order, streamed):
    message = {"role": "assistant", "content": ANSWER}
    if order:
        function = {"name": "find_order", "arguments": json.dumps({"order": order})}
        call = {"index": 0, "id": call_id(), "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    choice = {
        "index": 0,
        "delta" if streamed else "message": message,
        "finish_reason": "tool_calls" if order else "stop",
    }
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion.chunk" if streamed else "chat.completion",
        "created": 1,
        "model": "desk-1",
        "choices": [choice],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    }


def anthropic_message(order):
    call = {"type": "tool_use", "id": call_id(), "name": "find_order", "input": {"order": order}}
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": "desk-1",
        "content": [call if order else {"type": "text", "text": ANSWER}],
        "stop_reason": "tool_use" if order else "end_turn",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.body()
        path = self.path.partition("?")[0]
        if path == "/v1/traces":
            self.server.spans += spans_in(TraceRequest.FromString(body))
            self.reply(200, "application/x-protobuf", "")
        elif path == "/v1/logs":
            self.server.logs += logs_in(LogsRequest.FromString(body))
            self.reply(200, "application/x-protobuf", "")
        elif self.server.script and (reply := self.server.script(path, json.loads(body))):
            self.reply(200, *reply)
        elif path in ("/v1/chat/completions", "/v1/messages", *GEMINI):
            self.generate(path, json.loads(body))
        else:
            self.reply(404, "text/plain", "not found")

    def body(self):
        if length := self.headers["Content-Length"]:
            return self.rfile.read(int(length))
        # Node's exporter sends its body in chunks.
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def generate(self, path, request):
        try:
            order = order_asked_for(request)
        except LookupError as error:
            self.reply(400, "application/json", json.dumps({"error": {"message": str(error)}}))
            return
        if path == "/v1/messages":
            self.reply(200, "application/json", json.dumps(anthropic_message(order)))
        elif path in GEMINI:
            self.reply(200, "application/json", json.dumps(gemini_reply(order, request)))
        elif request.get("stream"):
            self.reply(200, "text/event-stream", f"data: {json.dumps(completion(order, True))}\n\ndata: [DONE]\n\n")
        else:
            self.reply(200, "application/json", json.dumps(completion(order, False)))

    def reply(self, status, content_type, text):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def order_desk(script=None):
    """`script` takes the path and the request, and gives replies in place of the order desk's own."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.logs, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        server.script = script
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
