"""Exact checks, which need no model."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import orjson

from judgecore.trace import Transcript

_LONGEST_QUOTE = 200


@dataclass(frozen=True, slots=True)
class CodeCheck:
    """`method` is the key under `check`, and `rule` its pattern, schema or Python source as it was when loaded."""

    method: str
    rule: str
    file: str = ""
    function: str = ""


class Outcome(NamedTuple):
    """`passed` is None when the check itself broke; `reason` then reads "code: detail"."""

    passed: bool | None
    reason: str


Checker = Callable[[Transcript], Outcome]


@cache
def prepare(check: CodeCheck) -> Checker:
    """Compiles the check, which for a Python check runs its file."""
    return _METHODS[check.method](check)


def _exact_match(check: CodeCheck) -> Checker:
    fold = str.casefold if check.rule == "ignore_case" else str

    def run(transcript: Transcript) -> Outcome:
        same = fold(transcript.answer.strip()) == fold((transcript.reference or "").strip())
        return Outcome(same, f"The answer {'equals' if same else 'differs from'} the reference.")

    return run


def _regex(check: CodeCheck) -> Checker:
    pattern, wanted = re.compile(check.rule), check.method == "regex"

    def run(transcript: Transcript) -> Outcome:
        if found := pattern.search(transcript.answer):
            return Outcome(wanted, f"The answer matches {check.rule} at {found[0][:_LONGEST_QUOTE]!r}.")
        return Outcome(not wanted, f"Nothing in the answer matches {check.rule}.")

    return run


def _json_schema(check: CodeCheck) -> Checker:
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = orjson.loads(check.rule)
    # Without a registry of its own, the library would fetch any address that `$ref` names.
    validator = validator_for(schema)(schema, registry=Registry())

    def run(transcript: Transcript) -> Outcome:
        try:
            answer = orjson.loads(transcript.answer)
        except orjson.JSONDecodeError as error:
            return Outcome(False, f"The answer is not JSON: {error}.")
        if fault := best_match(validator.iter_errors(answer)):
            return Outcome(
                False, f"The answer breaks the schema at {fault.json_path}: {fault.message[-_LONGEST_QUOTE:]}."
            )
        return Outcome(True, "The answer is JSON that fits the schema.")

    return run


def _python(check: CodeCheck) -> Checker:
    module = ModuleType(f"check_{abs(hash(check))}")
    module.__file__ = check.file
    sys.modules[module.__name__] = module
    sys.path.append(str(Path(check.file).parent))
    exec(compile(check.rule, check.file, "exec"), module.__dict__)
    function = getattr(module, check.function)

    def run(transcript: Transcript) -> Outcome:
        match function(transcript):
            case bool(passed):
                return Outcome(passed, f"{check.function} returned {passed}.")
            case (bool(passed), str(reason)):
                return Outcome(passed, reason)
            case other:
                raise TypeError(f"{check.function} returned {type(other).__name__}, not a bool or (bool, reason)")

    return run


_METHODS: dict[str, Callable[[CodeCheck], Checker]] = {
    "exact_match": _exact_match,
    "regex": _regex,
    "not_regex": _regex,
    "json_schema": _json_schema,
    "python": _python,
}
