"""What export sinks, alert sinks and pull sources have in common."""

import re
import ssl
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, SecretStr

from judgecore.documents import NamedPath, Section


def _one_line(given: Any) -> str:
    """YAML reads an id as a number, and a key copied from a file brings its line end along."""
    text = given.get_secret_value() if isinstance(given, SecretStr) else given
    if not isinstance(text, str | int) or not (line := str(text).strip()).isascii() or not line.isprintable():
        raise ValueError("expected one line of ASCII text")
    return line


def _authorities(file: Path) -> Path:
    try:
        ssl.create_default_context(cafile=file)
    except OSError as error:
        raise ValueError(f"cannot read PEM certificates from {file}: {error.strerror}") from None
    return file


def _header_names(given: Any) -> Any:
    """Pydantic's own error would quote the bad name, and a malformed name often contains the secret."""
    if isinstance(given, dict) and not all(re.fullmatch(r"[\w.-]+", str(name), re.ASCII) for name in given):
        raise ValueError("a header name may hold only letters, digits, '-', '_' and '.'")
    return given


HeaderValue = Annotated[SecretStr, BeforeValidator(_one_line)]
Headers = Annotated[dict[str, HeaderValue], BeforeValidator(_header_names)]
Certificate = Annotated[NamedPath, AfterValidator(_authorities)]


class SinkSettings(Section):
    """Queued items wait under the sink's `name`, so they follow it when its address is corrected."""

    type: str
    name: str = ""


class HttpPeer(SinkSettings):
    headers: Headers = {}
    certificate: Certificate | None = None


SinkT = TypeVar("SinkT", bound=SinkSettings)


def uniquely_named(sinks: tuple[SinkT, ...]) -> tuple[SinkT, ...]:
    """Names each unnamed sink after its type, and numbers repeated names: `otlp`, then `otlp-2`."""
    seen: Counter[str] = Counter()
    named = []
    for sink in sinks:
        name = sink.name or sink.type
        seen[name] += 1
        named.append(sink.changed(name=name if seen[name] == 1 else f"{name}-{seen[name]}"))
    return tuple(named)
