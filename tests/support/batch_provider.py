"""The simulated provider with both batch APIs, which keep the real ones' rules on ids, files and paging."""

import json
import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web

from tracejudge.demo.simulated_provider import SimulatedProvider


@dataclass
class SimulatedBatch:
    id: str
    provider: str
    requests: dict
    metadata: dict | None = None
    input_file_id: str | None = None
    created_at: float = field(default_factory=lambda: time.time())
    results: list | None = None
    deleted: bool = False


class BatchProvider(SimulatedProvider):
    """A batch ends when `finish` is called or, with `at_once`, when it is made.

    With `lose_replies` set, a new batch is taken and the connection is then dropped.
    """

    def __init__(self, respond, at_once=False):
        super().__init__(respond)
        self.at_once, self.lose_replies, self.batches, self.files = at_once, False, {}, {}
        self.app.add_routes(
            [
                web.post("/v1/messages/batches", self._create_message_batch),
                web.get("/v1/messages/batches", self._list),
                web.get("/v1/messages/batches/{id}", self._retrieve),
                web.delete("/v1/messages/batches/{id}", self._delete_message_batch),
                web.get("/v1/messages/batches/{id}/results", self._message_results),
                web.post("/v1/files", self._upload),
                web.get("/v1/files/{id}/content", self._download),
                web.delete("/v1/files/{id}", self._delete_file),
                web.post("/v1/batches", self._create_batch),
                web.get("/v1/batches", self._list),
                web.get("/v1/batches/{id}", self._retrieve),
            ]
        )

    def add(self, provider, entries, **details):
        requests = dict(entries)
        if len(requests) != len(entries) or not all(re.fullmatch(r"[\w-]{1,64}", key) for key in requests):
            raise web.HTTPBadRequest(text="custom_id must be unique, and 1 to 64 letters, digits, - or _")
        batch = SimulatedBatch(f"batch_{len(self.batches)}", provider, requests, **details)
        self.batches[batch.id] = batch
        if self.at_once:
            self.finish()
        return batch

    def finish(self, expired=False):
        for batch in self.batches.values():
            if batch.results is None:
                # The real ones promise no order.
                entries = reversed(batch.requests.items())
                batch.results = [self._result(batch.provider, key, body, expired) for key, body in entries]
                if batch.provider == "openai":
                    for name in ("output", "error"):
                        lines = [each for each in batch.results if _succeeded(each) == (name == "output")]
                        self.files |= {f"{batch.id}-{name}": _lines(lines)} if lines else {}

    def _result(self, provider, key, request, expired):
        answer, body = (None, None) if expired else self.answer(provider, request)
        if provider == "openai":
            response = answer and {"status_code": answer.status, "body": body}
            return {"custom_id": key, "response": response, "error": None if answer else {"code": "batch_expired"}}
        if expired:
            return {"custom_id": key, "result": {"type": "expired"}}
        result = {"type": "succeeded", "message": body} if answer.status == 200 else {"type": "errored", "error": body}
        return {"custom_id": key, "result": result}

    def _shown(self, batch):
        ended, size = batch.results is not None, len(batch.requests)
        if batch.provider == "anthropic":
            counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
            return {
                "id": batch.id,
                "created_at": datetime.fromtimestamp(batch.created_at, UTC).isoformat(),
                "processing_status": "ended" if ended else "in_progress",
                "request_counts": counts | {"succeeded" if ended else "processing": size},
                "results_url": f"{self.url}/v1/messages/batches/{batch.id}/results" if ended else None,
            }
        files = {
            f"{name}_file_id": file for name in ("output", "error") if (file := f"{batch.id}-{name}") in self.files
        }
        return files | {
            "id": batch.id,
            "created_at": int(batch.created_at),
            "status": "completed" if ended else "validating",
            "input_file_id": batch.input_file_id,
            "metadata": batch.metadata,
            "request_counts": {"total": size * ended, "completed": size * ended, "failed": 0},
        }

    def _created(self, request, batch):
        if self.lose_replies:
            request.transport.abort()
        return web.json_response(self._shown(batch))

    def _named(self, request):
        batch = self.batches.get(request.match_info["id"])
        if batch is None or batch.deleted:
            raise web.HTTPNotFound()
        return batch

    async def _create_message_batch(self, request):
        entries = [(each["custom_id"], each["params"]) for each in (await request.json())["requests"]]
        return self._created(request, self.add("anthropic", entries))

    async def _create_batch(self, request):
        body = await request.json()
        lines = [json.loads(line) for line in self.files[body["input_file_id"]].splitlines()]
        if body["completion_window"] != "24h" or {(x["method"], x["url"]) for x in lines} != {
            ("POST", body["endpoint"])
        }:
            raise web.HTTPBadRequest(text="every line must be a POST to the batch's endpoint, within 24h")
        entries = [(line["custom_id"], line["body"]) for line in lines]
        batch = self.add("openai", entries, metadata=body.get("metadata"), input_file_id=body["input_file_id"])
        return self._created(request, batch)

    async def _list(self, request):
        """Newest first, one to a page."""
        provider = "anthropic" if "messages" in request.path else "openai"
        ids = [each.id for each in reversed(self.batches.values()) if each.provider == provider and not each.deleted]
        after = request.query.get("after_id") or request.query.get("after")
        rest = ids[ids.index(after) + 1 :] if after else ids
        data = [self._shown(self.batches[each]) for each in rest[:1]]
        return web.json_response({"data": data, "has_more": len(rest) > 1, "last_id": next(iter(rest), None)})

    async def _retrieve(self, request):
        return web.json_response(self._shown(self._named(request)))

    async def _message_results(self, request):
        return web.Response(body=_lines(self._named(request).results))

    async def _delete_message_batch(self, request):
        self._named(request).deleted = True
        return web.json_response({"id": request.match_info["id"], "type": "message_batch_deleted"})

    async def _upload(self, request):
        form = await request.post()
        if form["purpose"] != "batch" or not form["file"].filename.endswith(".jsonl"):
            raise web.HTTPBadRequest(text="a batch file must be .jsonl")
        with form["file"].file as file:
            self.files[form["file"].filename] = file.read()
        return web.json_response({"id": form["file"].filename})

    async def _download(self, request):
        return web.Response(body=self.files[request.match_info["id"]])

    async def _delete_file(self, request):
        del self.files[request.match_info["id"]]
        return web.json_response({"id": request.match_info["id"], "deleted": True})


def _succeeded(line):
    return bool(line["response"]) and line["response"]["status_code"] == 200


def _lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()
