"""Reads the YAML files that people write, and explains their mistakes."""

import difflib
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from judgecore.errors import UserError

_DECIMAL = re.compile(r"0|-?[1-9][0-9]*(?:_[0-9]{3})*")
_HINTS = {
    b"\t": "Indent with spaces, not tabs.",
    "\N{NO-BREAK SPACE}".encode(): "There is a non-breaking space, as web pages give; type a plain one.",
    b"```": "Remove the ``` that was pasted along with the text.",
}

# These replace the messages of Pydantic's that speak of Python's types or of its own workings.
_PLAIN_MESSAGES = {
    kind: message
    for kinds, message in {
        "model_type model_attributes_type dict_type": "expected lines of the form `key: value`",
        "tuple_type list_type": "expected a list, with `- ` before each entry",
        "too_short": "expected {min_length} or more entries",
        "too_long": "expected {max_length} entries at most",
        "path_type": "expected the path of a file",
        "bool_type bool_parsing": "expected true or false",
        "float_type float_parsing": "expected a number",
        "int_type int_parsing int_from_float": "expected a whole number",
        "union_tag_not_found": "the key {discriminator} is missing",
        "union_tag_invalid": "{discriminator} is {tag!r}, but must be one of {expected_tags}",
    }.items()
    for kind in kinds.split()
}


class Section(BaseModel):
    """A mapping in a YAML file. Unknown keys are refused, and errors quote no values, since some are secret."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_the_nearest_key(cls, given: Any) -> Any:
        # A heading whose lines are all commented out reads as null.
        if given is None:
            return {}
        if isinstance(given, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if key not in known:
                    nearest = difflib.get_close_matches(str(key).lower(), known, n=1, cutoff=0)
                    raise ValueError(f"unknown key {key!r}; the nearest known key is {nearest[0]!r}")
        return given

    def changed(self, **values: Any) -> Self:
        return self.model_copy(update=values)


def beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


# Relative to the file that names it, so that a command means the same from any directory.
NamedPath = Annotated[Path, AfterValidator(beside_the_file)]
SectionT = TypeVar("SectionT", bound=Section)


class _Loader(yaml.SafeLoader):
    """Refuses a key that is given twice, and keeps as text what YAML 1.1 would respell, such as NO, 010 and 12:30.

    A setting that wants a switch or a number reads it from the text.
    """

    def switch_or_text(self, node: yaml.ScalarNode) -> Any:
        return self.construct_yaml_bool(node) if node.value.lower() in ("true", "false") else node.value

    def number_or_text(self, node: yaml.ScalarNode) -> Any:
        return self.construct_yaml_int(node) if _DECIMAL.fullmatch(node.value) else node.value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.switch_or_text)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.number_or_text)


def read_yaml(path: Path) -> Any:
    try:
        content = path.read_bytes()
        return yaml.load(content, _Loader)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        # The library's own message quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        nearby = b"".join(content.splitlines()[max(line - 2, 0) : line])
        hints = "".join(f" {hint}" for mark, hint in _HINTS.items() if mark in nearby)
        raise UserError(f"{path}, line {line}: not valid YAML: {error.problem}.{hints}") from None
    except yaml.reader.ReaderError as error:
        raise UserError(f"{path}: not UTF-8 text ({error.reason} at position {error.position}).") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid YAML: {error}.") from None


def validate(section: type[SectionT], document: Any, path: Path) -> SectionT:
    try:
        return section.model_validate(document, context={"folder": path.absolute().parent})
    except ValidationError as error:
        raise UserError("\n".join(_explain(detail, path) for detail in error.errors())) from None


def _explain(detail: ErrorDetails, path: Path) -> str:
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in detail["loc"]).lstrip(".")
    place = place.removesuffix(".[key]")
    plain = _PLAIN_MESSAGES.get(detail["type"])
    message = plain.format_map(detail.get("ctx", {})) if plain else detail["msg"].removeprefix("Value error, ")
    return f"{path}: {place}: {message}" if place else f"{path}: {message}"
