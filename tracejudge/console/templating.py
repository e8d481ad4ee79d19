"""Sets up Jinja, with the filters that format numbers and times."""

from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

from judgecore.wording import counted
from tracejudge.output.terminal import dollars, printable, shorten


def percent(share: float, digits: int = 1) -> str:
    return f"{share:.{digits}%}"


def points(difference: float) -> str:
    """Formats the difference between two rates in percentage points, with its sign."""
    return f"{difference * 100:+z.1f}".replace("-", "\u2212")


def chance(probability: float) -> str:
    return f"{probability * 100:.3g}%"


def utc(moment: float, pattern: str = "{0.day} {0:%b %Y, %H:%M} UTC") -> str:
    return pattern.format(datetime.fromtimestamp(moment, UTC))


templates = Environment(
    loader=PackageLoader("tracejudge.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    # Marks that reorder text could make a transcript read differently from what the judge was given.
    finalize=lambda value: printable(value) if type(value) is str else value,
)
templates.filters.update(
    percent=percent,
    points=points,
    chance=chance,
    counted=counted,
    usd=dollars,
    utc=utc,
    day=lambda moment: utc(moment, "{0.day} {0:%b %Y}"),
    iso_day=lambda moment: utc(moment, "{0:%Y-%m-%d}"),
    number="{:,.0f}".format,
    shorten=shorten,
)
