"""Builds requests for Anthropic's Messages and Message Batches APIs, and reads their replies and refusals."""

from collections.abc import AsyncIterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import anthropic
import orjson

from judgecore.prompt import FLAGGED, Prompt
from judgecore.settings.judges import JudgeModel
from judgecore.times import HOUR
from worker.providers.base import ApiWithBatches, Json, ProviderBase, RemoteBatch, RequestOptions
from worker.providers.prompt_cache import TextBlock
from worker.providers.responses import REFUSAL, CallOutcome, ProviderReply, Usage

_STOPS = {
    "refusal": REFUSAL,
    "max_tokens": "truncated: the reply reached the judge's `max_output_tokens`",
    "model_context_window_exceeded": "overflow: the prompt and reply do not fit the model's context",
    "schema_enforcement_failed": "malformed: the provider could not hold the reply to its schema",
}
# Errors in a batch's results have a type and no status.
_STATUSES = {"invalid_request_error": 400, "billing_error": 402, "not_found_error": 404}


class AnthropicApi(ApiWithBatches):
    default_url = "https://api.anthropic.com"
    path = "/v1/messages"
    option_sets = tuple(RequestOptions(structured, marks) for structured in (True, False) for marks in (True, False))
    errors = (*ProviderBase.errors, anthropic.AnthropicError)
    client: anthropic.AsyncAnthropic

    def __init__(self, judge: JudgeModel) -> None:
        super().__init__(judge)
        self.client = self.new_client(
            **self.client_options(anthropic.DefaultAioHttpClient, anthropic.omit),
            # The SDK's own spans would come back to tracejudge as traffic to judge.
            open_telemetry={"traces": False, "propagation": False},
        )

    def new_client(self, **options: Any) -> Any:
        return anthropic.AsyncAnthropic(**options)

    def request(self, prompt: Prompt, options: RequestOptions, blocks: Sequence[TextBlock]) -> Json:
        system, *user = (_content(block, options.cache_marks) for block in blocks)
        output: Json = {"effort": self.judge.effort} if self.judge.effort else {}
        if options.structured:
            output["format"] = {"type": "json_schema", "schema": _supported(orjson.dumps(prompt.schema))}
        return {
            "model": self.judge.requested_model,
            options.limit_field: self.reply_tokens(prompt),
            "system": [system],
            "messages": [{"role": "user", "content": user}],
        } | ({"output_config": output} if output else {})

    def read(self, body: Json) -> ProviderReply:
        text = "".join(block["text"] for block in body["content"] if block["type"] == "text")
        usage = None
        if counts := body.get("usage"):
            read, written = (int(counts.get(f"cache_{use}_input_tokens") or 0) for use in ("read", "creation"))
            hourly = int((counts.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0)
            sent = int(counts["input_tokens"]) + read + written
            usage = Usage(sent, int(counts["output_tokens"]), read, written, hourly)
        if body["stop_reason"] == "refusal" and (category := (body.get("stop_details") or {}).get("category")):
            return ProviderReply("", usage, f"{FLAGGED}, as {category}")
        return ProviderReply(text, usage, _STOPS.get(body["stop_reason"]))

    async def retirement(self) -> str | None:
        retires_at = (await self.client.models.retrieve(self.judge.model)).retires_at
        return retires_at.date().isoformat() if retires_at else None

    async def submit_batch(self, label: str, requests: Mapping[str, Json]) -> str:
        entries = [{"custom_id": key, "params": request} for key, request in requests.items()]
        batch = await self.client.post(
            "/v1/messages/batches", cast_to=anthropic.types.messages.MessageBatch, body={"requests": entries}
        )
        return batch.id

    async def batches_since(self, moment: float) -> AsyncIterator[RemoteBatch]:
        async for batch in self.client.messages.batches.list(limit=100):
            if batch.created_at.timestamp() < moment:
                return
            yield RemoteBatch(batch.id, sum(batch.request_counts.model_dump().values()))

    async def batch_results(self, batch_id: str) -> dict[str, CallOutcome] | None:
        if (await self.client.messages.batches.retrieve(batch_id)).processing_status != "ended":
            return None
        results = {}
        async for line in await self.client.messages.batches.results(batch_id):
            if line.result.type == "succeeded":
                results[line.custom_id] = self.outcome(200, line.result.message.to_dict(warnings=False))
            elif line.result.type == "errored":
                status = _STATUSES.get(line.result.error.error.type, 500)
                results[line.custom_id] = self.outcome(status, line.result.error.to_dict(warnings=False))
        return results

    async def delete_batch(self, batch_id: str) -> None:
        await self.client.messages.batches.delete(batch_id)


def _content(block: TextBlock, cache_marks: bool) -> Json:
    content: Json = {"type": "text", "text": block.text}
    if cache_marks and block.cache_seconds:
        content["cache_control"] = {"type": "ephemeral"} | ({"ttl": "1h"} if block.cache_seconds == HOUR else {})
    return content


@lru_cache(maxsize=256)
def _supported(schema: bytes) -> Json:
    """The API takes no bounds on numbers or lengths; the SDK moves them into descriptions."""
    return anthropic.transform_schema(orjson.loads(schema))
