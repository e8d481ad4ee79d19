"""The configuration file. Each section has a module of its own."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import Field, SecretStr, ValidationInfo, field_validator

from judgecore.documents import Section, beside_the_file, read_yaml, validate
from judgecore.errors import UserError
from judgecore.settings.alerts import AlertSink, Drift, with_known_keys
from judgecore.settings.budget import Budget
from judgecore.settings.export import ExportSink, OtlpSink, export_from_environment
from judgecore.settings.judges import Judges
from judgecore.settings.listen import Listen
from judgecore.settings.privacy import Privacy
from judgecore.settings.pull import PullSource
from judgecore.settings.reading import ReadingSettings
from judgecore.settings.rubrics import RubricEntries
from judgecore.settings.sampling import Sampling
from judgecore.settings.sinks import uniquely_named

DEFAULT_FILE = Path("tracejudge.yaml")
_SQLITE = "sqlite:///"
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


class Settings(Section):
    database: SecretStr = Field(SecretStr(f"{_SQLITE}tracejudge.db"), validate_default=True)
    broker: SecretStr | None = None
    listen: Listen = Listen()
    reading: ReadingSettings = ReadingSettings()
    sampling: Sampling = Sampling()
    rubrics: RubricEntries = ("task_success", "conversation_success")
    judges: Judges = Field(default_factory=Judges)
    budget: Budget = Budget()
    privacy: Privacy = Privacy()
    drift: Drift = Drift()
    pull: tuple[PullSource, ...] = ()
    export: tuple[ExportSink, ...] = Field(default_factory=export_from_environment, validate_default=True)
    alerts: tuple[AlertSink, ...] = ()
    trace_url: str | None = Field(None, pattern=r"^https?://\S*\{trace_id\}\S*$")
    console_url: str | None = Field(None, pattern=r"^https?://\S+$")

    _name_sinks = field_validator("pull", "export", "alerts")(uniquely_named)
    _check_routes = field_validator("alerts")(with_known_keys)

    @property
    def inline_sinks(self) -> list[OtlpSink]:
        return [sink for sink in self.export if isinstance(sink, OtlpSink) and sink.inline]

    @field_validator("database")
    @classmethod
    def _sqlite_or_postgresql(cls, url: SecretStr, info: ValidationInfo) -> SecretStr:
        text = url.get_secret_value()
        if text.startswith(("postgresql://", "postgres://", "postgresql+psycopg://")):
            return SecretStr("postgresql+psycopg://" + text.partition("://")[2])
        file = text.removeprefix(_SQLITE)
        if file in (text, "", ":memory:"):
            raise ValueError("expected sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME")
        return SecretStr(f"{_SQLITE}{beside_the_file(Path(file), info)}")

    @field_validator("broker")
    @classmethod
    def _redis(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("redis://", "rediss://")):
            raise ValueError("expected redis://HOST:PORT/NUMBER; leave `broker` out to run tasks in the process")
        return url or None


def load_settings(file: Path | None = None) -> Settings:
    """Reads `file`, else the file named by TRACEJUDGE_CONFIG, else ./tracejudge.yaml if it is there."""
    named = file or os.environ.get("TRACEJUDGE_CONFIG")
    path = Path(named or DEFAULT_FILE)
    document = read_yaml(path) if named or path.exists() else None
    return validate(Settings, _expand(document, path), path)


def _expand(value: Any, path: Path) -> Any:
    """Expands after parsing, so that a variable's value cannot change the file's structure."""

    def look_up(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name not in os.environ and default is None:
            raise UserError(f"{path} uses ${{{name}}}, which is not set. Set it, or write ${{{name}:-default}}.")
        return os.environ.get(name) or default or ""

    if isinstance(value, str):
        return _VARIABLE.sub(look_up, value)
    if isinstance(value, list):
        return [_expand(item, path) for item in value]
    if isinstance(value, dict):
        return {key: _expand(item, path) for key, item in value.items()}
    return value
