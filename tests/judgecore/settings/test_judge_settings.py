import pytest

from judgecore.settings.judges import Judges

LOCAL = {"provider": "openai", "model": "qwen3", "base_url": "http://localhost:11434/v1"}


def models(judges):
    return [[judge.model for judge in tier] for tier in (judges.cheap, judges.strong)]


@pytest.fixture
def both_keys(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai")


def test_with_no_key_it_says_what_to_set(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", " ")
    assert "ANTHROPIC_API_KEY or OPENAI_API_KEY" in Judges().missing
    assert "Set ANTHROPIC_API_KEY" in Judges(cheap={"provider": "anthropic", "model": "claude-haiku-5-5"}).missing


def test_one_key_brings_that_providers_models(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant")
    assert models(Judges()) == [["claude-haiku-5-5"], ["claude-sonnet-5-6"]]
    assert Judges().missing is None


def test_both_keys_bring_both_families_even_when_other_things_are_set(both_keys):
    judges = Judges(escalate={"audit_share": 0.5})
    assert models(judges) == [["gpt-6-luna", "claude-haiku-5-5"], ["claude-sonnet-5-6", "gpt-6.2-sol"]]


def test_a_tier_left_out_sends_traces_to_nobody_new(both_keys):
    own = Judges(strong=[{"provider": "anthropic", "model": "claude-opus-5-6", "api_key": "sk-team"}])
    assert (models(own), own.cheap[0].key) == ([["claude-haiku-5-5"], ["claude-opus-5-6"]], "sk-team")
    assert models(Judges(cheap=[LOCAL])) == [["qwen3"], []]
    assert "judges.cheap" in Judges(strong=[LOCAL]).missing


def test_an_empty_strong_tier_stays_empty(both_keys):
    assert models(Judges(strong=[])) == [["gpt-6-luna", "claude-haiku-5-5"], []]


@pytest.mark.parametrize(
    ("base_url", "key"),
    [
        ("https://api.openai.com/v1", "sk-openai"),
        ("https://eu.api.openai.com/v1", "sk-openai"),
        ("http://api.openai.com/v1", ""),
        ("https://api.openai.com.example.org/v1", ""),
        (LOCAL["base_url"], ""),
    ],
)
def test_the_environments_key_is_only_for_the_providers_own_api(both_keys, base_url, key):
    judges = Judges(cheap=[LOCAL | {"base_url": base_url}])
    assert (judges.cheap[0].key, judges.missing) == (key, None)


@pytest.mark.parametrize("address", ["localhost:8000/v1", "http://localhost:port", "http://me:secret@localhost/v1"])
def test_an_address_that_cannot_work_is_named_and_not_shown(both_keys, monkeypatch, address):
    monkeypatch.setenv("OPENAI_BASE_URL", address)
    assert "OPENAI_BASE_URL" in Judges().missing and "secret" not in Judges().missing


def test_a_key_that_was_copied_badly_is_named_and_not_shown():
    missing = Judges(cheap=[LOCAL | {"api_key": "\u201csk-secret\u201d"}]).missing
    assert "api_key" in missing and "secret" not in missing
