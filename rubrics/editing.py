"""Adds guidance to the text of a rubric file, and leaves its comments and layout as they are."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import yaml

from judgecore.documents import read_yaml
from rubrics.loader import rubric_of
from rubrics.rubric import Rubric


class EditedRubric(NamedTuple):
    """`original` and `text` are the file's text before and after."""

    rubric: Rubric
    original: str
    text: str


class _BlockDumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_BlockDumper.add_representer(str, _BlockDumper.represent_text)


def with_guidance(rubric: Rubric, lines: Sequence[str]) -> EditedRubric:
    """The new text states the rubric's name, and any `applies_to` from the settings, so it can take its place."""
    document = read_yaml(rubric.file)
    changes: dict[str, Any] = {} if document.get("name") else {"name": rubric.name}
    changes["guidance"] = "\n".join([(document.get("guidance") or "").strip(), *lines]).strip() + "\n"
    if rubric.applies_to != rubric_of(document, rubric.file).applies_to:
        changes["applies_to"] = {segment: list(values) for segment, values in rubric.applies_to.items()}
    text = original = rubric.file.read_text("utf-8-sig", errors="replace")
    if _has_a_key_a_line(original):
        for key, value in changes.items():
            text = _with_key(text, key, value)
    else:
        text = _dumped(document | changes)
    return EditedRubric(rubric_of(document | changes, rubric.file), original, text)


def _has_a_key_a_line(text: str) -> bool:
    """A file in another form, such as JSON or one with anchors, is written afresh."""
    try:
        events: list[Any] = list(yaml.parse(text))
    except yaml.YAMLError:
        return False
    root = events[2]
    return not (root.flow_style or root.start_mark.column or any(getattr(each, "anchor", None) for each in events))


def _with_key(text: str, key: str, value: object) -> str:
    root: Any = yaml.compose(text)
    start = end = (root.start_mark if key == "name" else root.end_mark).index
    for found, old in root.value:
        if found.value == key:
            start = found.start_mark.index
            # The rest of the value's last line goes too, since a comment there would become a part of the new value.
            end = len(text[: old.end_mark.index].rstrip())
            end = text.find("\n", end) + 1 or len(text)
    head = text[:start]
    return head + "\n" * (head[-1:] not in ("", "\n")) + _dumped({key: value}) + text[end:]


def _dumped(document: dict[str, Any]) -> str:
    return yaml.dump(document, Dumper=_BlockDumper, allow_unicode=True, sort_keys=False, width=sys.maxsize)
