"""Langfuse's score API on loopback, since Langfuse itself needs containers.

The older server follows its source of August 2026, and the current one the API description in its client 5.4.
"""

import json
import threading
from base64 import b64encode
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KEYS = {"public_key": "pk-lf-test", "secret_key": "sk-lf-test"}
_AUTHORIZATION = f"Basic {b64encode(':'.join(KEYS.values()).encode()).decode()}"
_VALUES = {"NUMERIC": int | float, "BOOLEAN": int | float, "CATEGORICAL": str}
_MAX_BYTES = {"/api/public/scores": 2**20, "/api/public/ingestion": 4.5 * 2**20}


class Langfuse(ThreadingHTTPServer):
    """`scores` is keyed as Langfuse's table is, by id and timestamp. Scores named in `rejected` are invalid.

    A request for scores gets 429 unless `admits()`. `sessions` has the session, or None, of each known trace.
    """

    def __init__(self, current):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.current, self.scores, self.rejected = current, {}, set()
        self.sessions = {}
        self.admits = lambda: True
        self.entry = {"type": "langfuse", "endpoint": f"http://127.0.0.1:{self.server_port}"} | KEYS
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def store(self, score, timestamp):
        valid = (
            score.get("name") not in {None, "", *self.rejected}
            and isinstance(score.get("value"), _VALUES[score.get("dataType", "NUMERIC")])
            and bool(score.get("traceId")) != bool(score.get("sessionId"))
            and not (score.get("sessionId") and score.get("observationId"))
            and score.get("source") != "EVAL"
            and isinstance(score.get("environment", ""), str)
            and datetime.fromisoformat(timestamp).tzinfo
        )
        if valid:
            self.scores[score["id"], timestamp] = score
        return valid

    def get(self, path, query):
        if path == "/api/public/projects":
            return 200, {"data": [{"name": "support"}]}
        if self.current and path == "/api/public/v2/observations":
            [condition] = json.loads(query["filter"])
            rows = [{"traceId": key} for key in self.sessions if key in condition["value"]]
            if "basic" in query["fields"].split(","):
                rows = [row | {"sessionId": self.sessions[row["traceId"]]} for row in rows]
            # A page may be shorter than its limit, and still be followed by another.
            at = int(query.get("cursor", 0))
            return 200, {"data": rows[at : at + 1], "meta": {"cursor": str(at + 1)} if rows[at + 1 :] else {}}
        if not self.current and (key := path.removeprefix("/api/public/traces/")) in self.sessions:
            return 200, {"id": key, "sessionId": self.sessions[key]}
        return 404, {}

    def post(self, path, body):
        invalid = {"message": "Invalid request data"}
        if path == "/api/public/scores":
            if not self.admits():
                return 429, {"message": "Rate limit exceeded"}
            if not (self.current and isinstance(body, list)):
                return 400, invalid
            errors = [invalid for score in body if not self.store(score, score["timestamp"])]
            counts = {"accepted": len(body) - len(errors), "rejected": len(errors), "errors": errors}
            return (207, counts) if errors else (202, {"message": "Accepted"})
        if self.current:
            return 404, {}
        result = {"successes": [], "errors": []}
        for event in body["batch"]:
            if event["type"] == "score-create" and self.store(event["body"], event["timestamp"]):
                result["successes"].append({"id": event["id"], "status": 201})
            else:
                result["errors"].append({"id": event["id"], "status": 400} | invalid)
        return 207, result


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        self._answer(*self.server.get(address.path, dict(parse_qsl(address.query))))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path not in _MAX_BYTES or self.headers["authorization"] != _AUTHORIZATION:
            self._answer(404, {})
        elif len(body) > _MAX_BYTES[self.path]:
            self._answer(413, {})
        else:
            self._answer(*self.server.post(self.path, json.loads(body)))

    def _answer(self, status, body):
        admitted = self.headers["authorization"] == _AUTHORIZATION
        self.send_response(status if admitted else 401)
        self.end_headers()
        self.wfile.write(json.dumps(body if admitted else {"message": "Invalid credentials"}).encode())

    def log_message(self, *_):
        pass
