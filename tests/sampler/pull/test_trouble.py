"""Backends that fail, hang or refuse, and settings that are wrong."""

import threading
import time

import pytest

from judgecore.errors import UserError
from judgecore.settings import Settings, load_settings
from judgecore.store.ingest import buffer
from sampler import pull as pull_package
from sampler.pull import check_source, pull_all, pull_states
from tests.support.programs import free_port, wait_for
from tests.support.pulling import agent_trace, once_each
from tests.support.query_apis import Jaeger2, Langfuse, Refusal, Tempo

NOW = 1_800_000_000


def refuse(status, body="no", where=""):
    def before(path, query):
        if where in f"{path} {query}":
            raise Refusal(status, body)

    return before


def source_of(entry):
    return Settings(pull=[entry]).pull[0]


def test_an_outage_is_backed_off_from_and_loses_nothing(backend, pulling):
    spans = agent_trace(1, NOW - 100) + agent_trace(2, NOW + 50)
    backend.add(spans)
    pull = pulling(backend.source(), NOW, backend)
    pull.turn()
    backend.before, backend.requests = refuse(503), []
    pull.turns(40, every=10)
    assert "503 Service Unavailable" in pull.state().error
    assert 4 <= len(backend.requests) <= 7
    backend.before = lambda path, query: None
    pull.turns(3, every=301)
    assert (once_each(pull.spans()), pull.state().error) == (once_each(spans), None)


@pytest.mark.parametrize(("broken", "status"), [("billing", 400), ("shop", 500), ("shop", 502)])
def test_a_service_that_fails_holds_up_no_other_and_loses_nothing(pulling, broken, status):
    starts = [(service, NOW + after) for service in ("billing", "shop") for after in (-7200, -100, 50, 5000)]
    spans = [span for n, (service, start) in enumerate(starts) for span in agent_trace(n, start, service=service)]

    def before(path, query):
        if query.get("query.service_name") == broken:
            raise Refusal(status, "no")

    with Jaeger2() as backend:
        backend.add(spans)
        backend.before = before
        pull = pulling(backend.source(since="3h"), NOW, backend)
        pull.turns(4, every=30)
        pull.turns(3, every=2500)
        assert once_each(pull.spans()) == once_each(s for s in spans if s.resource["service.name"] != broken)
        assert f"in a search of {broken!r}" in pull.state().error
        assert pull.state().cursor_at <= NOW
        backend.before = lambda path, query: None
        pull.turns(2, every=301)
    assert (once_each(pull.spans()), pull.state().error) == (once_each(spans), None)


def test_a_failing_service_that_is_taken_out_of_the_settings_is_let_go(pulling):
    with Jaeger2() as backend:
        backend.before = refuse(500)
        pull = pulling(backend.source(services="gone"), NOW, backend)
        pull.turn()
        assert "'gone'" in pull.state().error
        backend.before = refuse(500, where="gone")
        pull = pulling(backend.source(services="shop"), NOW, backend)
        pull.turn(after=20)
    assert pull.state().error is None


def test_a_search_that_is_too_much_for_the_backend_is_narrowed(pulling):
    def before(path, query):
        if path == "/api/search" and int(query["end"]) - int(query["start"]) > 4 * 3600:
            raise Refusal(400, "range specified by start and end exceeds 4h0m0s")

    spans = agent_trace(1, NOW - 7200)
    with Tempo() as backend:
        backend.add(spans)
        backend.before = before
        pull = pulling(backend.source(since="6h"), NOW, backend)
        pull.turns(4)
    assert (once_each(pull.spans()), pull.state().error) == (once_each(spans), None)


def test_retry_after_is_honoured(pulling):
    with Langfuse() as backend:
        backend.before, backend.retry_after = refuse(429), 500
        pull = pulling(backend.source(), NOW, backend)
        pull.turn()
        pull.turn(after=490)
        assert len(backend.requests) == 1
        pull.turn(after=60)
        assert len(backend.requests) == 2


@pytest.mark.parametrize("kind", [Tempo, Langfuse])
def test_a_trace_that_cannot_be_fetched_holds_up_no_other(pulling, kind):
    broken, *others = (agent_trace(number, NOW - 100) for number in range(20))
    with kind() as backend:
        backend.add(span for spans in (broken, *others) for span in spans)
        backend.before = refuse(500, where=broken[0].trace_id)
        pull = pulling(backend.source(), NOW, backend)
        pull.turns(2)
        assert (len(pull.spans()), pull.state().waiting) == (38, 1)
        backend.before = lambda path, query: None
        pull.turns(2, every=60)
    assert len(pull.spans()) == 40


def test_a_trace_that_vanishes_is_given_up_and_counted(backend, pulling):
    backend.add(agent_trace(1, NOW - 100))
    pull = pulling(backend.source(), NOW, backend)
    pull.turn()
    backend.traces.clear()
    pull.turns(2, every=2000)
    assert (pull.state().waiting, pull.state().skipped, pull.state().error) == (0, 1, None)


def test_of_two_pullers_at_once_only_one_commits(pulling, database_url):
    spans = agent_trace(1, NOW - 7200)
    with Jaeger2() as backend:
        backend.add(spans)
        pull = pulling(backend.source(since="3h"), NOW, backend, database_url)
        both_asking = threading.Barrier(2)
        backend.before = lambda path, query: path.endswith("services") and both_asking.wait(60)
        threads = [threading.Thread(target=pull.puller().run, args=(0,)) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert once_each(pull.spans()) == once_each(spans)


def test_a_crash_before_the_commit_moves_no_cursor(pulling, monkeypatch):
    spans = agent_trace(1, NOW - 7200)
    add = buffer.add

    def crash(connection, fragments, *arguments, **options):
        add(connection, fragments, *arguments, **options)
        if fragments:
            raise KeyboardInterrupt

    with Jaeger2() as backend:
        backend.add(spans)
        pull = pulling(backend.source(since="3h"), NOW, backend)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(buffer, "add", crash)
            pull.turn()
        pull.turn()
    assert once_each(pull.spans()) == once_each(spans)


def test_pulling_pauses_while_the_buffer_is_full(pulling):
    large, later = agent_trace(1, NOW - 7200, answer="x" * 2**20), agent_trace(2, NOW)
    with Jaeger2() as backend:
        backend.add(large + later)
        pull = pulling(backend.source(since="3h"), NOW - 60, backend, listen={"max_buffer_mb": 1})
        pull.turns(8)
        assert "max_buffer_mb" in pull.state().error
        assert once_each(pull.spans()) == once_each(large)
        with pull.database.write() as connection:
            buffer.remove(connection, [large[0].trace_id])
        pull.turns(2)
    assert (once_each(pull.spans()), pull.state().error) == (once_each(later), None)


def test_a_source_that_hangs_or_is_away_holds_up_no_other(pulling, monkeypatch):
    monkeypatch.setattr(pull_package, "WAIT_SECONDS", 0)
    spans, released = agent_trace(1, NOW - 7200), threading.Event()
    with Jaeger2() as hanging, Jaeger2() as working:
        hanging.before = lambda path, query: released.wait(60)
        working.add(spans)
        pull = pulling(working.source(), NOW)
        away = {"type": "tempo", "url": f"http://127.0.0.1:{free_port()}"}
        settings = Settings(pull=[hanging.source(), away, working.source(since="3h")])

        def states():
            with pull.database.read() as connection:
                return {state.name: state for state in pull_states(connection, settings)}

        pull_all(pull.database, settings, NOW)
        wait_for(lambda: pull.spans() and states()["tempo"].error and hanging.requests, "the other sources")
        pull_all(pull.database, settings, NOW)
        assert "cannot reach http://127.0.0.1" in states()["tempo"].error
        assert (states()["jaeger"].cursor_at, len(hanging.requests)) == (None, 1)
        released.set()
        wait_for(lambda: not any(thread.name.startswith("pull ") for thread in threading.enumerate()), "the turns")
    assert once_each(pull.spans()) == once_each(spans)


def test_the_check_reads_a_trace(backend):
    assert "no traces" in check_source(source_of(backend.source()))
    backend.add(agent_trace(1, time.time() - 300))
    detail = check_source(source_of(backend.source()))
    assert "a recent trace was read" in detail
    assert ("max_attribute_bytes" in detail) == (backend.type == "tempo")


@pytest.mark.parametrize(
    ("status", "body", "advice"),
    [(200, "<html>Log in</html>", "check `type`"), (200, "[]", "check `type`"), (404, "", "base address")],
)
def test_the_wrong_kind_of_server_is_named_as_the_cause(backend, status, body, advice):
    backend.before = refuse(status, body)
    with pytest.raises(UserError, match=advice):
        check_source(source_of(backend.source()))


def test_wrong_keys_are_named_but_not_shown():
    with Langfuse() as backend, pytest.raises(UserError, match="401 Unauthorized; check `public_key`") as raised:
        check_source(source_of(backend.source(secret_key="hunter2", url=backend.url.replace("//", "//me:hunter2@"))))
    assert "hunter2" not in str(raised.value)


def test_credentials_come_from_the_configuration():
    with Tempo() as backend:
        check_source(source_of(backend.source(api_key="token\n", headers={"X-Scope-OrgID": "team"})))
        check_source(source_of(backend.source(url=backend.url.replace("//", "//user:word@"))))
    (_, first), (_, second) = backend.requests
    assert (first["authorization"], first["x-scope-orgid"]) == ("Bearer token", "team")
    assert second["authorization"] == "Basic dXNlcjp3b3Jk"


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("since: yesterday", "'yesterday' is not a time"),
        ("projects: [shop]", "`projects` is for phoenix"),
        ("public_key: pk", "give both"),
        ("headers: {team: café}", "one line of ASCII"),
        ("certificate: missing.pem", "missing.pem"),
        ("page_size: 5000", "less than or equal to 1000"),
    ],
)
def test_a_wrong_setting_is_explained(tmp_path, entry, cause):
    (tmp_path / "config.yaml").write_text(f"pull: [{{type: langfuse, url: 'http://127.0.0.1', {entry}}}]")
    with pytest.raises(UserError, match=cause) as raised:
        load_settings(tmp_path / "config.yaml")
    assert "\n" not in str(raised.value)


def test_since_takes_an_unquoted_date(tmp_path):
    (tmp_path / "config.yaml").write_text("pull: [{type: tempo, url: 'http://127.0.0.1', since: 2027-01-01}]")
    assert load_settings(tmp_path / "config.yaml").pull[0].since == "2027-01-01"
