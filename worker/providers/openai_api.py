"""Builds requests for OpenAI's Chat Completions and Batch APIs (or a copy), and reads their replies and refusals."""

import hashlib
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import openai
import orjson

from judgecore.prompt import FLAGGED, Prompt
from judgecore.settings.judges import JudgeModel
from judgecore.times import DAY
from worker.budget.prices import hosted_model
from worker.providers.base import ApiWithBatches, Json, ProviderBase, RemoteBatch, RequestOptions
from worker.providers.prompt_cache import TextBlock, takes_cache_marks
from worker.providers.responses import REFUSAL, CallOutcome, ProviderReply, Usage

_OPENAI_MODEL = re.compile(r"gpt-\d|o\d")
_CACHE_MARK: Json = {"prompt_cache_breakpoint": {"mode": "explicit"}}
_TRUNCATED = "truncated: the reply reached the judge's `max_output_tokens` or the end of the model's context"
_NEVER_RUN = ("batch_expired", "batch_cancelled")
_ENDED = ("completed", "failed", "expired", "cancelled")
_FILE_SECONDS = 3 * DAY
_RESULT_SECONDS = 30 * DAY


class OpenAiApi(ApiWithBatches):
    default_url = "https://api.openai.com/v1"
    path = "/chat/completions"
    errors = (*ProviderBase.errors, openai.OpenAIError)
    client: openai.AsyncOpenAI

    def __init__(self, judge: JudgeModel) -> None:
        super().__init__(judge)
        self.client = self.new_client(**self.client_options(openai.DefaultAioHttpClient, openai.omit))
        if judge.is_elsewhere:
            self.client.organization = self.client.project = None
        self.option_sets = _option_sets(judge)

    def new_client(self, **options: Any) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(**options)

    def request(self, prompt: Prompt, options: RequestOptions, blocks: Sequence[TextBlock]) -> Json:
        system: Json = {"role": "system", "content": prompt.system}
        user: Json = {"role": "user", "content": prompt.user}
        body: Json = {
            "model": self.judge.requested_model,
            options.limit_field: self.reply_tokens(prompt),
            "messages": [system, user],
        }
        if self.judge.effort:
            body["reasoning_effort"] = self.judge.effort
        if options.structured:
            schema = {"name": "judgment", "schema": prompt.schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if options.temperature:
            # Without a temperature, Ollama samples at 1.0 whatever the model's own setting is.
            body["temperature"] = 0
        if options.private:
            body["store"] = False
            # OpenAI then blocks this identifier for a flagged trace, in place of the whole organization.
            body["safety_identifier"] = hashlib.sha256(prompt.user.encode()).hexdigest()[:32]
        if options.cache_marks:
            # By default the API caches the whole prompt at a higher price, although no trace is sent twice.
            body["prompt_cache_options"] = {"mode": "explicit"}
            parts = [{"type": "text", "text": text} | (_CACHE_MARK if seconds else {}) for text, seconds in blocks]
            system["content"], user["content"] = parts[:1], parts[1:]
        return body

    def read(self, body: Json) -> ProviderReply:
        choice = body["choices"][0]
        usage = None
        if (counts := body.get("usage")) and counts.get("prompt_tokens"):
            cache = counts.get("prompt_tokens_details") or {}
            sent = int(counts["prompt_tokens"])
            # Some servers count thinking tokens only in the total.
            output = max(int(counts.get("completion_tokens") or 0), int(counts.get("total_tokens") or 0) - sent)
            usage = Usage(sent, output, int(cache.get("cached_tokens") or 0), int(cache.get("cache_write_tokens") or 0))
        # Gemini adds its reason, as in "content_filter: PROHIBITED_CONTENT", and sends no message.
        stop = choice.get("finish_reason") or ""
        if stop.startswith("content_filter"):
            return ProviderReply("", usage, FLAGGED)
        message = choice.get("message", {}) if stop else choice["message"]
        if message.get("refusal"):
            return ProviderReply("", usage, REFUSAL)
        content = message.get("content") or ""
        text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        return ProviderReply(text, usage, _TRUNCATED if stop == "length" else None)

    async def retirement(self) -> str | None:
        return (await self.client.models.retrieve(self.judge.model)).shutdown_date

    async def submit_batch(self, label: str, requests: Mapping[str, Json]) -> str:
        lines = b"\n".join(
            orjson.dumps({"custom_id": key, "method": "POST", "url": "/v1/chat/completions", "body": request})
            for key, request in requests.items()
        )
        # The files expire, in case we never get to delete them.
        file = await self.client.files.create(
            file=(f"{label}.jsonl", lines),
            purpose="batch",
            expires_after={"anchor": "created_at", "seconds": _FILE_SECONDS},
        )
        batch = await self.client.batches.create(
            input_file_id=file.id,
            endpoint="/v1/chat/completions",
            completion_window="24h",
            metadata={"tracejudge": label},
            output_expires_after={"anchor": "created_at", "seconds": _RESULT_SECONDS},
        )
        return batch.id

    async def batches_since(self, moment: float) -> AsyncIterator[RemoteBatch]:
        async for batch in self.client.batches.list(limit=100):
            if batch.created_at < moment:
                return
            size = batch.request_counts.total if batch.request_counts else 0
            yield RemoteBatch(batch.id, size, (batch.metadata or {}).get("tracejudge", ""))

    async def batch_results(self, batch_id: str) -> dict[str, CallOutcome] | None:
        batch = await self.client.batches.retrieve(batch_id)
        if batch.status not in _ENDED:
            return None
        results = {}
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            for line in map(orjson.loads, (await self.client.files.content(file_id)).content.splitlines()):
                if response := line.get("response"):
                    results[line["custom_id"]] = self.outcome(response["status_code"], response["body"])
                elif (error := line.get("error")) and error.get("code") not in _NEVER_RUN:
                    results[line["custom_id"]] = self.outcome(400, {"error": error})
        return results

    async def delete_batch(self, batch_id: str) -> None:
        batch = await self.client.batches.retrieve(batch_id)
        for file_id in filter(None, (batch.input_file_id, batch.output_file_id, batch.error_file_id)):
            with suppress(openai.NotFoundError):
                await self.client.files.delete(file_id)


def _option_sets(judge: JudgeModel) -> list[RequestOptions]:
    hosted = hosted_model(judge.model)
    own = _OPENAI_MODEL.match(hosted or "")
    openai_sets = [
        RequestOptions(structured, marks, private, limit_field="max_completion_tokens")
        # OpenAI itself is never sent a trace that it may store.
        for private in ((True,) if judge.is_direct else (True, False))
        for structured in (True, False)
        for marks in ((True, False) if takes_cache_marks(judge) else (False,))
    ]
    if judge.is_direct:
        return openai_sets
    compatible_sets = [
        RequestOptions(structured, temperature=temperature)
        for structured in (True, False)
        # Hosted models reject a temperature, or are tuned for their own.
        for temperature in ((False,) if hosted else (True, False))
    ]
    # Ollama ignores `max_completion_tokens`, while OpenAI's models behind another name refuse `max_tokens`.
    return openai_sets + compatible_sets if own else compatible_sets + openai_sets
