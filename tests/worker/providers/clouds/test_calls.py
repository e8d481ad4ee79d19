import asyncio
import socket
import threading

import pytest

from judgecore.prompt import JudgePaused, Reply
from judgecore.settings.judges import JudgeModel
from tests.worker.providers.asking import GOOD, Worker
from tracejudge.demo.simulated_provider import KEY, Answer
from worker.providers.clouds import credentials
from worker.providers.health_check import check_judge

JUDGES = [
    ("bedrock", "eu.anthropic.claude-haiku-4-5-20251001-v1:0"),
    ("bedrock", "global.openai.gpt-6-luna"),
    ("vertex", "claude-haiku-4-5@20251001"),
    ("vertex", "gemini-3.8-flash"),
    ("azure", "gpt-6-luna"),
    ("foundry", "claude-haiku-5-5"),
]
every_judge = pytest.mark.parametrize("named", JUDGES, ids=" ".join)
ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1b2c3"


def doctor(judge):
    return asyncio.run(check_judge(JudgeModel(**judge)))


def answered(replies):
    return all(isinstance(reply, Reply) and reply.text and reply.cost_usd for reply in replies)


@every_judge
def test_calls_share_one_credential_which_is_renewed_as_it_expires(sqlite, cloud, logged_in, clock, named):
    cloud.lifetime = 100
    with Worker(sqlite, cloud.judge(*named)) as worker:
        assert answered(worker.ask_together(range(8)))
        # botocore renews at once a credential that comes with so little time left.
        at_first, cloud.lifetime = len(cloud.issued), 3600
        assert at_first <= 2
        for texts in (range(8, 16), range(16, 24)):
            clock.skip(101)
            assert answered(worker.ask_together(texts))
            assert len(cloud.issued) == at_first + 1
        assert worker.ask(0).text
    assert len(cloud.calls) == 24
    assert all(call.schema for call in cloud.calls)


@every_judge
def test_a_batch_prompt_is_sent_directly_with_only_the_judges_own_headers(sqlite, cloud, logged_in, monkeypatch, named):
    for maker in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{maker}_API_KEY", "makers-secret")
        monkeypatch.setenv(f"{maker}_CUSTOM_HEADERS", "Authorization: Bearer makers-secret\nX-Other: makers-secret")
    monkeypatch.setenv("OPENAI_ORG_ID", "makers-secret")
    # A compose file passes an unset variable on as an empty one.
    for name in ("AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_FOUNDRY_API_KEY", "AZURE_OPENAI_API_KEY"):
        monkeypatch.setenv(name, "")
    with Worker(sqlite, cloud.judge(*named, headers={"X-Team": "quality"})) as worker:
        assert answered([worker.ask(batch=True)])
    (headers,) = cloud.requests
    assert headers["X-Team"] == "quality"
    assert "makers-secret" not in str(headers)


@pytest.mark.parametrize("named", [each for each in JUDGES if each[0] != "vertex"], ids=" ".join)
def test_a_key_takes_the_place_of_the_credential_chain(cloud, logged_in, named):
    assert doctor(cloud.judge(*named, api_key=KEY)).ok
    assert "refuses the credentials" in doctor(cloud.judge(*named, api_key="another-key")).detail
    assert not cloud.issued


@pytest.mark.parametrize(("provider", "model", "deployment"), [(*JUDGES[0], ARN), (*JUDGES[4], "a"), (*JUDGES[5], "b")])
def test_a_deployment_is_called_by_its_name_and_priced_as_its_model(
    sqlite, cloud, logged_in, provider, model, deployment
):
    with Worker(sqlite, cloud.judge(provider, model, deployment=deployment)) as worker:
        assert answered([worker.ask()])
    assert cloud.calls[0].model == deployment


def test_a_model_that_takes_no_schema_on_a_cloud_is_asked_without_one(sqlite, cloud, logged_in):
    cloud.respond = lambda call: Answer("output_config.format: Extra inputs", status=400) if call.schema else GOOD
    with Worker(sqlite, cloud.judge(*JUDGES[0])) as worker:
        assert answered([worker.ask()])


@every_judge
def test_doctor_says_how_to_log_in_when_there_are_no_credentials(cloud, named):
    ok, detail = doctor(cloud.judge(*named))
    login = {"bedrock": "aws sso login", "vertex": "gcloud auth application-default"}.get(named[0], "az login")
    assert not ok and "has no credentials" in detail and login in detail
    assert not cloud.requests


def test_a_failed_renewal_stops_nothing_until_the_credential_expires(sqlite, cloud, logged_in, clock):
    cloud.lifetime = 100
    with Worker(sqlite, cloud.judge(*JUDGES[2])) as worker:
        worker.ask(0)
        cloud.is_issuing = False
        clock.skip(40)
        assert answered([worker.ask(1)])
        for cause in ("credentials that have expired", "The account is disabled"):
            clock.skip(61)
            paused = worker.ask(2)
            assert isinstance(paused, JudgePaused) and cause in str(paused) and "token0" not in str(paused)
        cloud.is_issuing = True
        clock.skip(61)
        assert answered([worker.ask(2)])


def test_a_rewritten_aws_credentials_file_is_read_without_a_restart(sqlite, cloud, clock, tmp_path):
    def log_in():
        token = cloud.issue()
        keys = f"aws_access_key_id=ASIA{token}\naws_secret_access_key=secret-{token}\naws_session_token={token}"
        (tmp_path / ".aws").mkdir(exist_ok=True)
        (tmp_path / ".aws/credentials").write_text(f"[default]\n{keys}\n")

    log_in()
    with Worker(sqlite, cloud.judge(*JUDGES[0])) as worker:
        assert answered([worker.ask(0)])
        clock.skip(3601)
        log_in()
        # AWS answers 403, which from another server would leave the trace unscored.
        assert isinstance(worker.ask(1), JudgePaused)
        clock.skip(61)
        assert answered([worker.ask(1)])


def test_the_event_loop_runs_while_a_credential_is_fetched(monkeypatch):
    released = threading.Event()

    def source(_):
        return lambda: credentials.CloudCredential("fetched" if released.wait(5) else "blocked")

    async def refresh():
        refresher = credentials.CredentialRefresher(JudgeModel(provider="azure", model="gpt-6-luna"))
        asyncio.get_running_loop().call_later(0.01, released.set)
        await refresher.refresh()
        return refresher.current.token

    monkeypatch.setitem(credentials._SOURCES, "azure", source)
    assert asyncio.run(refresh()) == "fetched"


def google(message):
    return [{"error": {"message": message}}]


@pytest.mark.parametrize(
    ("judge", "status", "body", "cause"),
    [
        (0, 403, {"Message": "User: arn:aws:iam::1:user/a is not authorized to perform: X"}, "bedrock:InvokeModel"),
        (0, 403, {"message": "You don't have access to the model with the specified model ID."}, "is not allowed"),
        (0, 404, {"message": "Model use case details have not been submitted for this account."}, "is not allowed"),
        (0, 403, {"message": "Signature expired: 20270102T000000Z is now earlier than"}, "clock"),
        (0, 400, {"message": "The provided model identifier is invalid."}, "check `model` and `region`"),
        (0, 400, {"message": "Invocation with on-demand throughput isn't supported."}, "inference profile"),
        (2, 403, google("Permission 'aiplatform.endpoints.predict' denied on resource"), "roles/aiplatform.user"),
        (3, 404, google("Publisher Model `projects/a/models/b` was not found"), "Model Garden"),
        (4, 404, {"error": {"message": "The API deployment for this resource does not exist."}}, "no such deployment"),
        (4, 401, {"error": {"message": "The principal `a` lacks the required data action"}}, "Cognitive Services User"),
        (5, 403, {"error": {"message": "Access denied due to Virtual Network/Firewall rules."}}, "this network"),
    ],
)
def test_doctor_names_the_clouds_cause(cloud, logged_in, judge, status, body, cause):
    cloud.error = status, body
    ok, detail = doctor(cloud.judge(*JUDGES[judge]))
    assert not ok and cause in detail and f"It answered {status}: " in detail


def test_doctor_quotes_the_quota_that_throttles(cloud, logged_in):
    cloud.error = 429, google("Quota exceeded for online_prediction_requests_per_base_model")
    assert doctor(cloud.judge(*JUDGES[2])).detail.endswith(
        "raise the quota. It answered 429: Quota exceeded for online_prediction_requests_per_base_model"
    )


def test_doctor_names_a_region_that_the_sdk_refuses(cloud):
    ok, detail = doctor(cloud.judge(*JUDGES[1], region="ireland"))
    assert not ok and "wrong `region`" in detail


def test_doctor_suspects_the_region_when_its_host_does_not_exist(logged_in, monkeypatch):
    def no_such_host(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_host)
    judge = {"provider": "bedrock", "model": JUDGES[0][1], "region": "eu-wets-1", "api_key": KEY}
    assert doctor(judge).detail.endswith("check its `region`")


def test_a_signature_for_another_region_is_refused(cloud, logged_in):
    assert "request signature" in doctor(cloud.judge(*JUDGES[0], region="us-east-1")).detail


def test_a_prompt_that_is_too_long_for_bedrock_is_an_overflow(sqlite, cloud, logged_in):
    cloud.error = 400, {"message": "Input is too long for requested model."}
    with Worker(sqlite, cloud.judge(*JUDGES[0])) as worker:
        assert worker.ask().error.startswith("overflow")
