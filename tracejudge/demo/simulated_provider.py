"""A loopback server that speaks the Anthropic and OpenAI APIs, for the demo, tests and benchmarks. It runs no model."""

import asyncio
import re
import socket
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import orjson
from aiohttp import web

from judgecore.prompt import estimate_tokens
from tracejudge.demo import simulated_modes
from tracejudge.demo.simulated_cache import CacheUse, SimulatedCache, marked_prefixes

JsonBody = dict[str, Any]
KEY = "simulated-key"

_FIELDS = {
    "anthropic": {"model", "max_tokens", "system", "messages", "output_config"},
    "openai": {
        *("model", "max_tokens", "max_completion_tokens", "messages", "response_format", "reasoning_effort"),
        *("store", "safety_identifier", "prompt_cache_options", "temperature"),
    },
}
_STOP_REASONS = {
    "anthropic": {"done": "end_turn", "refusal": "refusal", "flagged": "refusal", "truncated": "max_tokens"},
    "openai": {"done": "stop", "refusal": "stop", "flagged": "content_filter", "truncated": "length"},
}


@dataclass(frozen=True, slots=True)
class Call:
    """`schema` is None when the request has no structured output. `body` is the request as it was sent."""

    provider: str
    model: str
    system: str
    user: str
    schema: JsonBody | None
    body: JsonBody


@dataclass(frozen=True, slots=True)
class Answer:
    """With a `status` other than 200, `content` is the error's message and `code` its code.

    Tokens that are not given are estimated from the text's length. `input_tokens` includes `cached_tokens`, and where
    it is not given, the simulated prompt cache decides how many are read and written.
    """

    content: JsonBody | str = ""
    status: int = 200
    code: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    stop: Literal["done", "refusal", "flagged", "truncated"] = "done"
    delay: float = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int = 0


class SimulatedProvider:
    """Serves in a thread of its own, on which it calls `respond`. With `record=False`, `calls` stays empty.

    The calls that name and sort failure modes go to `respond_about_modes` instead, and are kept in `mode_calls`.
    """

    def __init__(
        self, respond: Callable[[Call], JsonBody | str | Answer], *, record: bool = True, port: int = 0
    ) -> None:
        self.respond = respond
        self.respond_about_modes: Callable[[Call], JsonBody | str | Answer] = simulated_mode_reply
        self.calls: list[Call] = []
        self.mode_calls: list[Call] = []
        self._record = record
        self._cache = SimulatedCache()
        self._socket = socket.create_server(("127.0.0.1", port))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.app = web.Application(client_max_size=32 << 20)
        self.app.router.add_post("/v1/messages", self._complete)
        self.app.router.add_post("/v1/chat/completions", self._complete)
        self.app.router.add_get("/v1/models/{model}", self._describe)

    def judge(self, provider: Literal["anthropic", "openai"], model: str, **settings: Any) -> JsonBody:
        """Returns an entry for `judges.cheap` or `judges.strong` that points at this server."""
        base_url = f"{self.url}/v1" if provider == "openai" else self.url
        return {"provider": provider, "model": model, "base_url": base_url, "api_key": KEY} | settings

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="simulated-provider", daemon=True)
        self._thread.start()
        self._runner = web.AppRunner(self.app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def answer(self, provider: str, body: JsonBody) -> tuple[Answer, JsonBody]:
        """Returns the answer to one request, and the body of its HTTP response."""
        try:
            call, prefixes = _read(provider, body), marked_prefixes(provider, body)
        except (ValueError, LookupError, TypeError) as error:
            answer = Answer(f"Invalid request: {error}", status=400)
            return answer, _error(provider, answer)
        is_about_modes = call.system in simulated_modes.SYSTEM_PROMPTS
        if self._record:
            (self.mode_calls if is_about_modes else self.calls).append(call)
        given = (self.respond_about_modes if is_about_modes else self.respond)(call)
        answer = given if isinstance(given, Answer) else Answer(given)
        if answer.status != 200:
            return answer, _error(provider, answer)
        is_counted = answer.input_tokens is None
        cache = self._cache.use(prefixes, answer.delay) if is_counted else CacheUse(answer.cached_tokens)
        return answer, _success(call, answer, cache)

    def model_record(self, model: str) -> JsonBody:
        return {"id": model, "object": "model", "type": "model", "lifecycle": "active"}

    async def _start(self) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, backlog=4096).start()

    async def _complete(self, request: web.Request) -> web.Response:
        provider = "anthropic" if request.path == "/v1/messages" else "openai"
        _authenticate(provider, request)
        answer, body = self.answer(provider, orjson.loads(await request.read()))
        if answer.delay:
            await asyncio.sleep(answer.delay)
        return web.Response(
            body=orjson.dumps(body), status=answer.status, headers=answer.headers, content_type="application/json"
        )

    async def _describe(self, request: web.Request) -> web.Response:
        _authenticate("anthropic" if "anthropic-version" in request.headers else "openai", request)
        return web.json_response(self.model_record(request.match_info["model"]))


def simulated_mode_reply(call: Call) -> JsonBody:
    return simulated_modes.reply_to(call.system, call.user)


def _authenticate(provider: str, request: web.Request) -> None:
    given = request.headers.get("authorization", "").removeprefix("Bearer ")
    if given != KEY:
        body = _error(provider, Answer(f"Incorrect API key provided: {given}", status=401, code="invalid_api_key"))
        raise web.HTTPUnauthorized(text=orjson.dumps(body).decode(), content_type="application/json")


def _read(provider: str, body: JsonBody) -> Call:
    if unknown := body.keys() - _FIELDS[provider]:
        raise ValueError(f"unsupported parameter {min(unknown)!r}")
    texts = {message["role"]: _text(message["content"]) for message in body["messages"]}
    if provider == "anthropic":
        if "system" in texts or body["max_tokens"] < 1 or not texts["user"].strip():
            raise ValueError("expected a positive max_tokens, a user message with text, and no system role")
        system = _text(body.get("system", ""))
        schema = body.get("output_config", {}).get("format", {}).get("schema")
    else:
        if "max_tokens" in body and re.match(r"gpt-[5-9]", body["model"]):
            raise ValueError("'max_tokens' is not supported with this model; use 'max_completion_tokens'")
        if "temperature" in body and re.search(r"gpt-[5-9]|claude-[a-z]+-5", body["model"]):
            raise ValueError("'temperature' is not supported with this model")
        system = texts.get("system", "")
        schema = body["response_format"]["json_schema"]["schema"] if "response_format" in body else None
    for part in _parts(schema) if schema else ():
        if part.get("type") == "object" and part.get("additionalProperties") is not False:
            raise ValueError("the schema must set additionalProperties to false")
        if provider == "openai" and set(part.get("required", ())) != set(part.get("properties", ())):
            raise ValueError("a strict schema must require every property")
        if provider == "anthropic" and part.keys() & {"minimum", "maximum", "minLength", "maxLength"}:
            raise ValueError("the schema cannot bound numbers or lengths")
    return Call(provider, body["model"], system, texts["user"], schema, body)


def _text(content: str | list[JsonBody]) -> str:
    return content if isinstance(content, str) else "".join(block["text"] for block in content)


def _parts(schema: JsonBody) -> Iterator[JsonBody]:
    yield schema
    for part in schema.get("properties", {}).values():
        yield from _parts(part)
    if "items" in schema:
        yield from _parts(schema["items"])


def _success(call: Call, answer: Answer, cache: CacheUse) -> JsonBody:
    text = answer.content if isinstance(answer.content, str) else orjson.dumps(answer.content).decode()
    sent = (
        estimate_tokens(len((call.system + call.user).encode())) if answer.input_tokens is None else answer.input_tokens
    )
    output = estimate_tokens(len(text.encode())) if answer.output_tokens is None else answer.output_tokens
    stop = _STOP_REASONS[call.provider][answer.stop]
    if call.provider == "anthropic":
        return {
            "type": "message",
            "role": "assistant",
            "model": call.model,
            "content": [{"type": "thinking", "thinking": "", "signature": ""}, {"type": "text", "text": text}],
            "stop_reason": stop,
            "stop_details": {"type": "refusal", "category": "cyber"} if answer.stop == "flagged" else None,
            "usage": {
                "input_tokens": sent - cache.read - cache.written,
                "cache_read_input_tokens": cache.read,
                "cache_creation_input_tokens": cache.written,
                "cache_creation": {
                    "ephemeral_5m_input_tokens": cache.written - cache.written_for_an_hour,
                    "ephemeral_1h_input_tokens": cache.written_for_an_hour,
                },
                "output_tokens": output,
            },
        }
    message = {"content": None, "refusal": text or "Refused."} if answer.stop == "refusal" else {"content": text}
    choice = {"index": 0, "message": {"role": "assistant"} | message, "finish_reason": stop}
    if answer.stop == "flagged" and "gemini" in call.model:
        choice = {"index": 0, "finish_reason": "content_filter: PROHIBITED_CONTENT"}
    return {
        "object": "chat.completion",
        "model": call.model,
        "choices": [choice],
        "usage": {
            "prompt_tokens": sent,
            "prompt_tokens_details": {"cached_tokens": cache.read, "cache_write_tokens": cache.written},
            "completion_tokens": output,
            "total_tokens": sent + output,
        },
    }


def _error(provider: str, answer: Answer) -> JsonBody:
    error = {"type": "api_error" if answer.status >= 500 else "invalid_request_error", "message": answer.content}
    if provider == "anthropic":
        return {"type": "error", "error": error | ({"details": {"error_code": answer.code}} if answer.code else {})}
    return {"error": error | {"code": answer.code}}
