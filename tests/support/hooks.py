"""Where alerts go in tests: a loopback web hook, and a real Alertmanager."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx2

from tests.support.programs import Process, free_port, program


class Post(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Hook:
    """Keeps what is posted to it. `answer(post)` gives the status and body of the reply."""

    def __init__(self, answer=lambda post: (200, b"ok")):
        self.posts, self.answer = [], answer
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                headers = {name.lower(): value for name, value in self.headers.items()}
                post = Post(self.path, headers, self.rfile.read(int(headers["content-length"])))
                status, body = hook.answer(post)
                if status < 300:
                    hook.posts.append(post)
                self.send_response(status)
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Alertmanager(Process):
    """Passes every alert, and its end, on to `receiver` at once. It would forget an alert in two seconds."""

    def __init__(self, folder, receiver):
        config = {
            "global": {"resolve_timeout": "2s"},
            "route": {"receiver": "hook", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"},
            "receivers": [{"name": "hook", "webhook_configs": [{"url": receiver}]}],
        }
        (folder / "alertmanager.yml").write_text(json.dumps(config))
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [
            program("prometheus-alertmanager", apt="prometheus-alertmanager"),
            f"--config.file={folder}/alertmanager.yml",
            f"--storage.path={folder}/alertmanager",
            f"--web.listen-address=127.0.0.1:{port}",
            "--cluster.listen-address=",
        ]
        super().__init__(command, folder / "alertmanager.log", port=port)

    def firing(self):
        return httpx2.get(f"{self.url}/api/v2/alerts").json()
