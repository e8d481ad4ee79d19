import subprocess
import sys

import pytest
from pydantic import ValidationError

from judgecore.settings import judges
from judgecore.settings.clouds import aws_profile_region
from judgecore.settings.judges import JudgeModel, Judges
from worker.budget.prices import price_schedule, with_known_context
from worker.judging.families import is_related
from worker.providers.clouds.causes import with_cause
from worker.providers.identity import identify
from worker.providers.responses import ErrorKind, Failure, Usage

HAIKU = "claude-haiku-5-5"
BEDROCK = {"provider": "bedrock", "region": "eu-west-1"}
VERTEX = {"provider": "vertex", "project": "acme"}
AZURE = {"provider": "azure", "base_url": "https://acme.openai.azure.com"}
FOUNDRY = {"provider": "foundry", "base_url": "https://acme.services.ai.azure.com"}


@pytest.mark.parametrize(
    ("settings", "model", "dollars", "relative"),
    [
        (BEDROCK, f"global.anthropic.{HAIKU}", 0.1, HAIKU),
        (BEDROCK, f"eu.anthropic.{HAIKU}", 0.11, HAIKU),
        (BEDROCK | {"base_url": "https://gateway.example"}, f"eu.anthropic.{HAIKU}", 0.11, HAIKU),
        (BEDROCK, f"arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.{HAIKU}", 0.11, HAIKU),
        (BEDROCK, "us.openai.gpt-6-luna", 0.11, "gpt-6.2-sol"),
        (VERTEX | {"region": "global"}, HAIKU, 0.1, HAIKU),
        (VERTEX | {"region": "eu"}, HAIKU, 0.11, HAIKU),
        (VERTEX | {"region": "us-east5"}, "claude-haiku-4-5@20251001", 1.1, HAIKU),
        (VERTEX | {"region": "global"}, "google/gemini-3.5-flash-lite", 0.3, "gemini-3.8-flash"),
        (AZURE | {"deployment": "judge"}, "gpt-6-luna", 0.1, "gpt-6.2-sol"),
        (FOUNDRY | {"deployment": "judge"}, HAIKU, 0.1, HAIKU),
    ],
)
def test_price_and_family_are_found_from_the_clouds_model_id(settings, model, dollars, relative):
    judge = JudgeModel(model=model, **settings)
    assert price_schedule(judge).cost(Usage(1000, 0)) * 1000 == pytest.approx(dollars)
    assert is_related(judge, relative) and not is_related(judge, "grok-5")


def test_a_small_context_is_found_from_the_clouds_model_id():
    assert with_known_context(JudgeModel(model="gpt-4", deployment="judge", **AZURE)).context_tokens < 10_000


@pytest.mark.parametrize(
    ("settings", "address"),
    [
        (BEDROCK, "https://bedrock-runtime.eu-west-1.amazonaws.com"),
        (VERTEX | {"region": "global"}, "https://aiplatform.googleapis.com/v1"),
        (VERTEX | {"region": "eu"}, "https://aiplatform.eu.rep.googleapis.com/v1"),
        (VERTEX | {"region": "us-east5"}, "https://us-east5-aiplatform.googleapis.com/v1"),
        (FOUNDRY | {"base_url": "https://a.example/anthropic/v1/messages"}, "https://a.example/anthropic"),
        (AZURE | {"model": "gpt-6-luna", "base_url": "https://a.example/"}, "https://a.example/openai/v1"),
        (
            AZURE | {"model": "gpt-6-luna", "base_url": "https://a.example/ai/openai/deployments/b?api-version=1"},
            "https://a.example/ai/openai/v1",
        ),
    ],
)
def test_the_address_follows_from_the_region_or_endpoint(settings, address):
    assert JudgeModel(**{"model": HAIKU} | settings).address == address


def test_what_is_missing_is_named_and_may_come_from_the_environment(monkeypatch):
    judge = JudgeModel(provider="vertex", model=HAIKU)
    assert "`region`" in judge.missing
    monkeypatch.setenv("CLOUD_ML_REGION", "eu")
    assert "`project`" in judge.missing
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "acme")
    assert judge.missing is None
    assert "AZURE_OPENAI_ENDPOINT" in JudgeModel(provider="azure", model="gpt-6-luna").missing


@pytest.mark.parametrize(("profile", "region"), [("work", "eu-north-1"), ("misspelt", "")])
def test_the_region_may_come_from_the_aws_profile(monkeypatch, tmp_path, request, profile, region):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text("[profile work]\nregion = eu-north-1\n")
    monkeypatch.setenv("AWS_PROFILE", profile)
    aws_profile_region.cache_clear()
    request.addfinalizer(aws_profile_region.cache_clear)
    judge = JudgeModel(provider="bedrock", model=HAIKU)
    assert (judge.cloud_setting("region"), judge.missing is None) == (region, bool(region))
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    assert judge.cloud_setting("region") == "us-east-1"


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"provider": "ollama"}, "`provider: openai`"),
        ({"provider": "azure", "endpoint": "https://a.example"}, "address as `base_url`"),
        (AZURE | {"api_version": "2024-10-21"}, "leave out `api_version`"),
    ],
)
def test_a_name_from_the_providers_own_docs_leads_to_ours(settings, advice):
    with pytest.raises(ValidationError, match=advice):
        JudgeModel(model="any", **settings)


def test_a_refused_key_is_not_answered_with_advice_to_log_in():
    refusal = Failure(ErrorKind.UNAUTHORIZED, "answered 401: Access denied.", status=401)
    assert "Check its key" in with_cause("azure", refusal, has_key=True).detail
    assert "az login" in with_cause("azure", refusal, has_key=False).detail


def test_a_missing_extra_is_named_with_its_command_unless_a_key_makes_it_needless(monkeypatch):
    monkeypatch.setattr(judges, "is_installed", lambda module: False)
    assert "pip install '.[azure]'" in JudgeModel(model=HAIKU, **FOUNDRY).missing
    assert JudgeModel(model=HAIKU, api_key="key", **FOUNDRY).missing is None


def test_checking_the_settings_imports_no_clouds_library():
    program = f"""
import sys, tracejudge.cli
from judgecore.settings.judges import JudgeModel
for settings in {[BEDROCK, VERTEX | {"region": "eu"}, FOUNDRY]}:
    assert not JudgeModel(model="{HAIKU}", **settings).missing
assert not sys.modules.keys() & {{"botocore", "google.auth", "azure.identity", "anthropic", "openai"}}
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("settings", [{"provider": "anthropic", "region": "eu"}, VERTEX | {"api_key": "key"}])
def test_a_setting_that_the_provider_would_ignore_is_refused(settings):
    with pytest.raises(ValidationError, match="takes no"):
        JudgeModel(model=HAIKU, **settings)


def test_a_judge_on_a_cloud_brings_in_no_default_model(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    assert Judges(cheap=[BEDROCK | {"model": HAIKU}]).strong == ()


def test_an_identity_follows_the_deployment_and_not_the_credentials():
    def identity(**settings):
        return identify(JudgeModel(model=HAIKU, **FOUNDRY, **settings))

    assert identity() == identity(api_key="one") == identity(api_key="two", headers={"X-Key": "three"})
    assert identity().judge != identity(deployment="other").judge


def test_the_identity_of_a_judge_at_its_maker_is_the_released_one():
    identity = identify(JudgeModel(provider="anthropic", model=HAIKU, api_key="key"))
    assert identity[1:] == ("fcd05d05fea00dc630426d1e89bf8ff7", "3a06c39bc7aaa0ea73705c5437c3c307")
