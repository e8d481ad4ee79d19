"""Writes an alert's title and body. Text from traces is altered so that it cannot form a link or a mention."""

import re
from typing import NamedTuple
from urllib.parse import quote

from judgecore.alert import Example, Notice

_LONGEST_TITLE = 150
# Slack refuses a section of over 3,000 characters.
_LONGEST_DETAIL = 1200
_THEMES_SHOWN = 3
_FULL_WIDTH = str.maketrans({mark: chr(ord(mark) + 0xFEE0) for mark in "<>@&[]`\\"})
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_SCHEME = re.compile(r":(?=//)")
_DOT_IN_A_DOMAIN = re.compile(r"(?<=\w)\.(?=[^\W\d_]{2})")
_ENDINGS = {"recovered": "Resolved", "accepted": "Accepted as normal"}


class AlertText(NamedTuple):
    title: str
    body: str
    link: str | None


def inert(text: str) -> str:
    """Replaces the characters of mentions and links with look-alikes, because apprise undoes Slack's escapes."""
    text = _CONTROL.sub(" ", text).translate(_FULL_WIDTH)
    return _DOT_IN_A_DOMAIN.sub("\u2024", _SCHEME.sub("\uff1a", text))


def compose(notice: Notice) -> AlertText:
    alert = notice.alert
    title = inert(" ".join(alert.title.split()))[:_LONGEST_TITLE]
    link = notice.console and (notice.console if alert.kind == "test" else f"{notice.console}/alerts/{alert.id}")
    if alert.ending:
        lines = [f"Alert {alert.id} has ended."]
        title = f"{_ENDINGS[alert.ending]}: {title}"
    else:
        lines = [inert(alert.detail)[:_LONGEST_DETAIL], *_themes(notice)]
    return AlertText(title, "\n".join([*lines, f"Details: {link}"] if link else lines), link)


def example_link(notice: Notice, example: Example) -> str | None:
    return notice.console and f"{notice.console}/verdicts/{quote(example.trace_id, safe='')}"


def _themes(notice: Notice) -> list[str]:
    alert, lines = notice.alert, []
    for theme in (alert.change.themes if alert.change else alert.themes)[:_THEMES_SHOWN]:
        line = f'Failure mode "{inert(theme.phrase)}": {theme.previous:.0%} → {theme.current:.0%} of the failures'
        example = next((example for example in alert.examples if example.theme == theme.phrase), None)
        lines.append(f"{line}, such as {example_link(notice, example) or example.trace_id}" if example else line)
    return lines
