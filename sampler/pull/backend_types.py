"""Lists the backends by type, and checks that a configured source works."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from judgecore.settings.fields import origin
from judgecore.settings.pull import PullSource
from judgecore.times import HOUR
from sampler.formats.spans import MALFORMED, explain
from sampler.pull.api import BackendClient, SourceError
from sampler.pull.backend import Backend, TraceSearch
from sampler.pull.jaeger import Jaeger
from sampler.pull.langfuse import Langfuse
from sampler.pull.phoenix import Phoenix
from sampler.pull.tempo import Tempo

BACKENDS: dict[str, type[Backend]] = {"jaeger": Jaeger, "tempo": Tempo, "phoenix": Phoenix, "langfuse": Langfuse}
_SCOPES_TO_TRY = 20


@contextmanager
def checking_format(source: PullSource) -> Iterator[None]:
    """Turns a response in the wrong format, such as a login page, into a SourceError."""
    try:
        yield
    except MALFORMED as error:
        raise SourceError(
            f"{origin(source.url)} did not answer as {source.type.title()} does ({explain(error)}); "
            "check `type`, and that `url` is the base address of its query API"
        ) from None


def check_source(source: PullSource) -> str:
    """Searches and fetches as pulling does, and says what it found. Raises UserError with the cause and the fix."""
    with closing(BackendClient(source)) as api, checking_format(source):
        backend = BACKENDS[source.type](source, api, lambda cause: None)
        end = int(time.time()) - backend.delay_seconds
        found = "has no traces from the last hour"
        for scope in backend.scopes()[:_SCOPES_TO_TRY]:
            hits = backend.search(TraceSearch(scope, end - HOUR, end, limit=1)).hits
            if hits and backend.fetch(hits[0].scope or scope, [hits[0].trace_id]):
                found = "a recent trace was read"
                break
    return f"{api.origin} answers, and {found}. {backend.advice}".strip()
