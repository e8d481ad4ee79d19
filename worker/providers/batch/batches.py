"""Sends queued prompts to the providers' batch APIs, and stores the results where `ProviderClient.ask` finds them.

A batch is recorded before it is sent. If the provider's confirmation is missing, the batch is looked for at the
provider, and its prompts are sent again only when it is certainly not there.
"""

import asyncio
import logging
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, cast

from judgecore.settings import Settings
from judgecore.settings.judges import JudgeModel
from judgecore.store.database import Database
from judgecore.store.providers import batches
from judgecore.store.providers.batches import Batch
from judgecore.times import HOUR
from worker.providers.batch.records import SENDING_SECONDS, BatchRecords
from worker.providers.identity import identify
from worker.providers.responses import PARSE_ERRORS, CallOutcome, ErrorKind
from worker.providers.sdk_loading import connect

if TYPE_CHECKING:
    from worker.providers.base import ApiWithBatches

log = logging.getLogger(__name__)

_CLOCK_SKEW_SECONDS = HOUR
# The provider's id for a batch, and its results by digest. Each is None while it is not known.
_Progress = tuple[str | None, dict[str, CallOutcome] | None]


def advance_batches(database: Database, settings: Settings, now: float) -> None:
    """Collects finished batches and submits new ones. Several processes may run this at once."""
    with database.read() as connection:
        busy = batches.judges_with_work(connection, now)
    judges = {identify(judge).judge: judge for judge in settings.judges.models if not judge.missing}
    for judge_id in busy & judges.keys():
        asyncio.run(_advance(judges[judge_id], BatchRecords(database, settings, judges[judge_id], now)))


async def _advance(judge: JudgeModel, records: BatchRecords) -> None:
    # Only a judge whose provider has a batch API ever has prompts queued for one.
    api = cast("ApiWithBatches", await connect(judge))
    async with aclosing(api):
        for batch in records.due():
            await _collect(api, records, batch)
        while await _submit(api, records):
            pass


async def _submit(api: "ApiWithBatches", records: BatchRecords) -> bool:
    """Returns whether a batch was submitted."""
    opened = records.open()
    if opened is None:
        return False
    batch, prompts = opened
    marked = api.cache_policy.for_batch(list(prompts.values()))
    requests = {
        f"{batch.label}-{digest}": api.request(prompt, api.option_sets[0], blocks)
        for (digest, prompt), blocks in zip(prompts.items(), marked, strict=True)
    }
    try:
        async with asyncio.timeout(SENDING_SECONDS / 2):
            remote_id = await api.submit_batch(batch.label, requests)
    except PARSE_ERRORS:
        records.call_directly(batch)
        return False
    except api.errors as error:
        failure = api.failure(error)
        log.warning("A batch was not sent: the judge %s %s", api.judge.name, failure.detail)
        records.note_request(failure)
        if failure.kind is ErrorKind.THROTTLED or not (failure.status or failure.maybe_billed):
            records.close(batch, {})
        elif failure.kind is not ErrorKind.UNAVAILABLE or failure.status == 501:
            records.call_directly(batch)
        return False
    records.note_request(None)
    records.schedule_poll(batch, remote_id)
    return True


async def _collect(api: "ApiWithBatches", records: BatchRecords, batch: Batch) -> None:
    try:
        remote_id, results = await (
            _results(api, batch, batch.remote_id) if batch.remote_id else _search(api, records, batch)
        )
    except api.errors + PARSE_ERRORS as error:
        failure = api.failure(error)
        log.warning("A batch could not be read: the judge %s %s", api.judge.name, failure.detail)
        records.note_request(failure)
        if failure.status in (404, 405):
            records.close(batch, {}, maybe_billed=bool(batch.remote_id))
        else:
            records.schedule_poll(batch, None)
        return
    if batch.remote_id:
        records.note_request(None)
    if results is None:
        records.schedule_poll(batch, remote_id)
    elif records.close(batch, results) and remote_id:
        with suppress(*api.errors):
            await api.delete_batch(remote_id)


async def _results(api: "ApiWithBatches", batch: Batch, remote_id: str) -> _Progress:
    """Fetches the results of this batch's own prompts."""
    results = await api.batch_results(remote_id)
    prefix = f"{batch.label}-"
    return remote_id, results and {
        key.removeprefix(prefix): each for key, each in results.items() if key.startswith(prefix)
    }


async def _search(api: "ApiWithBatches", records: BatchRecords, batch: Batch) -> _Progress:
    """Finds an unconfirmed batch. Anthropic stores no label, so only its results show that a batch is ours."""
    known, undecided = records.remote_ids_of_others(batch), records.may_be_on_its_way(batch)
    async for remote in api.batches_since(batch.created_at - _CLOCK_SKEW_SECONDS):
        if remote.label == batch.label:
            return await _results(api, batch, remote.id)
        if remote.label is None and remote.size == len(batch.reservations) and remote.id not in known:
            _, results = await _results(api, batch, remote.id)
            if results:
                return remote.id, results
            undecided |= results is None
    return None, None if undecided else {}
