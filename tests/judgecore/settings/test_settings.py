import pytest

from judgecore.errors import UserError
from judgecore.settings import load_settings


@pytest.fixture
def load(tmp_path):
    def load(text):
        file = tmp_path / "tracejudge.yaml"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(file)

    return load


def test_an_empty_file_gives_the_defaults(load):
    settings = load("# nothing yet\nsampling:\n")
    assert (settings.sampling.failed_tools, settings.sampling.successes) == (1, 0.1)
    assert str(settings.listen.http) == "127.0.0.1:4318"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sampling: {sucesses: 0.2}", "sampling: unknown key 'sucesses'; the nearest known key is 'successes'"),
        ("Database: sqlite:///a.db", "the nearest known key is 'database'"),
        ("sampling: {successes: 10}", "sampling.successes: Input should be less than or equal to 1"),
        ("sampling: {}\nsampling: {}", "line 2: not valid YAML: 'sampling' is given twice"),
        ("sampling:\n\tsuccesses: 1", "Indent with spaces"),
        ("sampling:\xa0{}\nrubrics: []", "non-breaking space"),
        ("```yaml\nsampling: {}\n```", "Remove the ```"),
        ("- a\n- b", "expected lines of the form `key: value`"),
        ("database: mysql://x", "expected sqlite:///FILE or postgresql://"),
        ("broker: amqp://x", "expected redis://"),
        ("listen: {http: nowhere}", "listen.http: expected HOST:PORT"),
        ("listen: {console_token: '${NO_SUCH_VARIABLE:-}'}", "listen.console_token: the token is empty"),
        ("listen: {ingest_token: ' '}", "listen.ingest_token: the token is empty"),
        ("database: ${NO_SUCH_VARIABLE}", "uses ${NO_SUCH_VARIABLE}, which is not set"),
        ("privacy: {patterns: {id: '('}}", "privacy.patterns.id: Input should be a valid regular expression"),
        ("sampling: {rules: [{name: failed_tools, when: {a: b}, rate: 1}]}", "failed_tools is taken"),
        ("sampling: {rules: [{name: new, when: {service.version: 1.10}, rate: 1}]}", "put it in quotes"),
        (b"salt: caf\xe9\n", "not UTF-8 text"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(UserError) as raised:
        load(text)
    assert message in str(raised.value)


@pytest.mark.parametrize("text", ["broker: amqp://u:hunter2@host", 'listen: {ingest_token: "hunter2}', "x: hunter2"])
def test_an_error_never_repeats_a_value(load, text):
    with pytest.raises(UserError) as raised:
        load(text)
    assert "hunter2" not in str(raised.value)


def test_a_variable_cannot_change_the_structure(load, monkeypatch):
    monkeypatch.setenv("SALT", "a\nsuccesses: 1 #")
    monkeypatch.setenv("RATE", "0.25")
    sampling = load("sampling:\n  salt: ${SALT}\n  successes: ${RATE}\n  quiet_seconds: ${QUIET:-3}").sampling
    assert (sampling.salt, sampling.successes, sampling.quiet_seconds) == ("a\nsuccesses: 1 #", 0.25, 3)


def test_paths_are_relative_to_the_file(load, tmp_path):
    settings = load("database: sqlite:///data/x.db\nrubrics: [task_success, ./own.yaml]")
    assert settings.database.get_secret_value() == f"sqlite:///{tmp_path}/data/x.db"
    assert settings.rubrics == ("task_success", tmp_path / "own.yaml")


def test_the_named_file_comes_before_the_variable_and_that_before_the_directory(tmp_path, monkeypatch):
    for name in ("tracejudge", "variable", "named"):
        (tmp_path / f"{name}.yaml").write_text(f"sampling: {{salt: from-{name}}}")
    monkeypatch.chdir(tmp_path)
    assert load_settings().sampling.salt == "from-tracejudge"
    monkeypatch.setenv("TRACEJUDGE_CONFIG", "variable.yaml")
    assert load_settings().sampling.salt == "from-variable"
    assert load_settings(tmp_path / "named.yaml").sampling.salt == "from-named"
    with pytest.raises(UserError, match=r"Cannot read .*absent\.yaml: No such file"):
        load_settings(tmp_path / "absent.yaml")
