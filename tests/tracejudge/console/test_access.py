import time

import pytest
from pydantic import SecretStr

from judgecore.store.calibration import labels
from tests.support.console import recent, running_console, store_judged
from tracejudge.console.authentication import COOKIE, session_cookie

TOKEN = "a-long-random-secret"


@pytest.fixture
def guarded(database):
    with running_console(database, listen={"console_token": TOKEN}) as client:
        yield client


def test_every_page_and_action_needs_the_token(database, guarded):
    (stored,) = store_judged(database, [recent(False, reasoning="It gave the wrong day.")])
    form = f"/labelling/task_success/{stored.trace_id}"
    pages = ["/", "/verdicts", "/verdicts.csv", f"/verdicts/{stored.trace_id}", "/alerts", "/metrics", "/labelling"]
    pages += ["/labelling/task_success/agreement", "/labelling/task_success/labels"]
    for path in [*pages, "/labelling/task_success", "/labelling/task_success/gold.jsonl", form]:
        for headers in {}, {"Authorization": "Bearer another"}:
            refused = guarded.get(path, headers=headers)
            assert refused.status_code == 401, path
            assert "wrong day" not in refused.text
        assert guarded.get(path, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200, path
    assert guarded.post(form, data={"label": "pass"}).status_code == 401
    assert guarded.post("/alerts/abc/accept").status_code == 401
    assert guarded.get("/no-such-page").status_code == 401


def test_health_needs_neither_the_token_nor_a_known_host(console, guarded):
    for client in console, guarded:
        for path in "/healthz", "/readyz":
            assert client.get(path, headers={"Host": "pod.internal"}).status_code == 200


def test_signing_in_gives_a_cookie_that_scripts_cannot_read_and_that_is_not_the_token(guarded):
    mistaken = guarded.post("/sign-in", data={"token": "guess"})
    assert (mistaken.status_code, "guess" in mistaken.text, dict(guarded.cookies)) == (401, False, {})
    cookie = guarded.post("/sign-in", data={"token": f" {TOKEN}\n"}).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and "Secure" not in cookie
    assert TOKEN not in cookie
    assert guarded.get("/").status_code == 200


def test_signing_out_ends_that_session_alone_in_every_process(database, guarded):
    copied, other = (guarded.post("/sign-in", data={"token": TOKEN}).cookies[COOKIE] for _ in range(2))
    with running_console(database, listen={"console_token": TOKEN}) as second:

        def status(cookie):
            return second.get("/alerts", headers={"Cookie": f"{COOKIE}={cookie}"}).status_code

        assert (status(copied), status(other)) == (200, 200)
        guarded.post("/sign-out", headers={"Cookie": f"{COOKIE}={copied}"})
        assert (status(copied), status(other)) == (401, 200)
        guarded.post("/sign-out", headers={"Cookie": f"{COOKIE}={other}"})
        assert (status(copied), status(other)) == (401, 401)


def test_the_cookie_is_secure_behind_a_proxy_that_ends_tls(guarded):
    headers = {"Host": "judge.example", "Origin": "https://judge.example"}
    assert "Secure" in guarded.post("/sign-in", data={"token": TOKEN}, headers=headers).headers["Set-Cookie"]


def test_a_cookie_that_is_expired_altered_or_for_another_token_is_refused(guarded):
    def status(cookie):
        return guarded.get("/alerts", headers={"Cookie": f"{COOKIE}={cookie}".encode()}).status_code

    soon, past = str(int(time.time()) + 60), str(int(time.time()) - 60)
    assert status(session_cookie(SecretStr(TOKEN), soon)) == 200
    expired = session_cookie(SecretStr(TOKEN), past)
    for cookie in expired, expired.replace(past, soon), session_cookie(SecretStr("old"), soon), TOKEN, "", "é.é":
        assert status(cookie) == 401


@pytest.mark.parametrize(
    "wanted", ["//elsewhere.example", "https://elsewhere.example", "\\\\elsewhere.example", "a\nb"]
)
def test_signing_in_never_leads_to_another_site(guarded, wanted):
    response = guarded.post("/sign-in", data={"token": TOKEN, "next": wanted})
    assert response.headers["Location"].startswith("./")
    assert response.next_request.url.host == "127.0.0.1"


def test_without_a_token_only_loopback_and_the_public_name_are_answered(database):
    with running_console(database, console_url="https://Judge.example/quality") as client:
        hosts = ["localhost:1", "[::1]:1", "judge.example", "rebound.example", "127.0.0.1.rebound.example"]
        assert [client.get("/alerts", headers={"Host": host}).status_code for host in hosts] == [200] * 3 + [403] * 2


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_another_site_cannot_post(database, console, headers):
    (stored,) = store_judged(database, [recent(False)])
    form = f"/labelling/task_success/{stored.trace_id}"
    assert console.post(form, data={"label": "pass"}, headers=headers).status_code == 403
    with database.read() as connection:
        assert labels.count(connection, "task_success") == {}
    own = {"Origin": str(console.base_url)}
    assert console.post(form, data={"label": "pass", "labeller": "Ana"}, headers=own).status_code == 303


def test_another_site_may_link_to_a_page_but_not_embed_it(console):
    def status(destination):
        headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}
        return console.get("/verdicts.csv", headers=headers).status_code

    assert [status(each) for each in ("document", "iframe", "script", "empty")] == [200, 403, 403, 403]


def test_every_answer_carries_the_policy_and_no_page_is_cached(console):
    for path in "/", "/missing", "/verdicts.csv", "/verdicts?from=never":
        headers = console.get(path).headers
        assert headers["Content-Security-Policy"].startswith("default-src 'none';")
        assert headers["Cache-Control"] == "no-store"
