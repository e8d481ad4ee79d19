"""The entries under `rubrics`."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo

from judgecore.documents import Section, beside_the_file
from judgecore.settings.sampling import Texts

_EXAMPLE = "[safety, ./mine.yaml, {name: task_success, applies_to: {service: support}}]"


def _name_or_file(given: Any, info: ValidationInfo) -> str | Path:
    if not isinstance(given, str | Path):
        raise ValueError("expected the name of a built-in rubric, or a file")
    return beside_the_file(Path(given), info) if re.search(r"[./\\]", str(given)) else given


class LimitedRubric(Section):
    """`applies_to` takes the place of the rubric's own."""

    name: Annotated[str | Path, PlainValidator(_name_or_file)]
    applies_to: dict[str, Annotated[Texts, Field(min_length=1)]] | None = None


def _entry(given: Any, info: ValidationInfo) -> str | Path | LimitedRubric:
    if not isinstance(given, dict):
        return _name_or_file(given, info)
    if "name" not in given:
        raise ValueError(f"an entry with keys needs a `name`, as in {_EXAMPLE}")
    return LimitedRubric.model_validate(given, context=info.context)


def _entries(given: Any) -> Any:
    entries = [given] if isinstance(given, str) else given
    if not (entries and isinstance(entries, list | tuple)):
        raise ValueError(f"expected a list of one rubric or more, such as {_EXAMPLE}")
    return entries


RubricEntry = Annotated[str | Path | LimitedRubric, PlainValidator(_entry)]
RubricEntries = Annotated[tuple[RubricEntry, ...], BeforeValidator(_entries)]
