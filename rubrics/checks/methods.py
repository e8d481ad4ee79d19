"""The kinds of code check: exact match, regular expression, JSON Schema and Python function."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import orjson

from judgecore.trace import Transcript
from rubrics.checks.substitutes import Substitutes

if TYPE_CHECKING:
    from jsonschema import ValidationError

_LONGEST_QUOTE = 200
# Signs that a rule asks about a part of a value that masking took away. The second is for every other kind.
_NAMES_A_DOMAIN = re.compile(r"(?m)(?<!^)@[(?:]*[\w-]+[.|]")
_HAS_A_REPEATED_CLASS = re.compile(r"(?:\]|\\[dwS])[{+]")


@dataclass(frozen=True, slots=True)
class CodeCheck:
    """`method` is the key under `check`, and `rule` its pattern, schema or Python source as it was when loaded.

    `known` pairs a placeholder with its value, for each value in the rule that masking replaces in a trace.
    """

    method: str
    rule: str
    file: str = ""
    function: str = ""
    known: tuple[tuple[str, str], ...] = ()

    @property
    def plain_rule(self) -> str:
        """The rule without the escapes of a regular expression, so that the values in it can be recognised."""
        return re.sub(r"\\+([^\w\"\\])|\\+b", lambda escape: escape[1] or " ", self.rule)


class CheckResult(NamedTuple):
    """`passed` is None when the check broke or needs masked text; `reason` then reads "code: detail"."""

    passed: bool | None
    reason: str


Checker = Callable[[Transcript], CheckResult]
_Method = Callable[[Substitutes], CheckResult]


@cache
def prepare(check: CodeCheck) -> Checker:
    """Compiles the check, which for a Python check runs its file."""
    method = _METHODS[check.method](check)

    def run(transcript: Transcript) -> CheckResult:
        shown = Substitutes(transcript, check.rule, check.known)
        passed, reason = method(shown)
        return CheckResult(passed, shown.with_placeholders(reason))

    return run


def _undecided(kinds: set[str]) -> CheckResult:
    kind = min(kinds)
    return CheckResult(
        None,
        f"masked: the result depends on a value that was masked as [{kind}:...]. Name such values under "
        f"`privacy.allow`, or have the check look for the placeholder, '\\[{kind}:'",
    )


def _asks_about(check: CodeCheck, kind: str) -> bool:
    if kind != "email":
        return bool(_HAS_A_REPEATED_CLASS.search(check.rule))
    rule = check.plain_rule
    for _, value in check.known:
        # A pattern such as \w+@shop.example also reads as an address.
        if "@" in value and "+@" not in value:
            rule = rule.replace(value, "")
    return bool(_NAMES_A_DOMAIN.search(f" {rule}"))


def _exact_match(check: CodeCheck) -> _Method:
    fold = str.casefold if check.rule == "ignore_case" else str

    def run(shown: Substitutes) -> CheckResult:
        same = fold(shown.transcript.answer.strip()) == fold((shown.transcript.reference or "").strip())
        return CheckResult(same, f"The answer {'equals' if same else 'differs from'} the reference.")

    return run


def _regex(check: CodeCheck) -> _Method:
    pattern, wanted = re.compile(check.rule), check.method == "regex"

    def run(shown: Substitutes) -> CheckResult:
        answer = shown.transcript.answer
        if found := pattern.search(answer):
            return CheckResult(wanted, f"The answer matches {check.rule} at {found[0][:_LONGEST_QUOTE]!r}.")
        if kinds := {kind for kind in shown.kinds_in(answer) if _asks_about(check, kind)}:
            return _undecided(kinds)
        return CheckResult(not wanted, f"Nothing in the answer matches {check.rule}.")

    return run


def _json_schema(check: CodeCheck) -> _Method:
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = orjson.loads(check.rule)
    # Without a registry of its own, the library would fetch any address that `$ref` names.
    validator = validator_for(schema)(schema, registry=Registry())

    def run(shown: Substitutes) -> CheckResult:
        try:
            answer = orjson.loads(shown.transcript.answer)
        except orjson.JSONDecodeError as error:
            return CheckResult(False, f"The answer is not JSON: {error}.")
        faults = list(validator.iter_errors(answer))
        if fault := best_match(fault for fault in faults if not _masked_kinds_behind(fault, shown)):
            return CheckResult(
                False, f"The answer breaks the schema at {fault.json_path}: {fault.message[-_LONGEST_QUOTE:]}."
            )
        if faults:
            return _undecided(_masked_kinds_behind(faults[0], shown))
        return CheckResult(True, "The answer is JSON that fits the schema.")

    return run


def _masked_kinds_behind(fault: "ValidationError", shown: Substitutes) -> set[str]:
    """Empty if the real value would break the schema as its substitute does."""
    if fault.context:
        return {kind for cause in fault.context for kind in _masked_kinds_behind(cause, shown)}
    if fault.validator == "type" or isinstance(fault.instance, dict | list):
        return set()
    kinds = shown.kinds_in(str(fault.instance))
    # Any address or card number that the schema lists has been put back, so a substitute is truly another one.
    return kinds - {"email", "card"} if fault.validator in ("const", "enum") else kinds


def _python(check: CodeCheck) -> _Method:
    module = ModuleType(f"check_{abs(hash(check))}")
    module.__file__ = check.file
    sys.modules[module.__name__] = module
    sys.path.append(str(Path(check.file).parent))
    exec(compile(check.rule, check.file, "exec"), module.__dict__)
    function = getattr(module, check.function)

    def run(shown: Substitutes) -> CheckResult:
        match function(shown.transcript):
            case False | (False, str()) if _asks_about(check, "email") and "email" in shown.kinds_in(
                repr(shown.transcript)
            ):
                return _undecided({"email"})
            case bool(passed):
                return CheckResult(passed, f"{check.function} returned {passed}.")
            case (bool(passed), str(reason)):
                return CheckResult(passed, reason)
            case other:
                raise TypeError(f"{check.function} returned {type(other).__name__}, not a bool or (bool, reason)")

    return run


_METHODS: dict[str, Callable[[CodeCheck], _Method]] = {
    "exact_match": _exact_match,
    "regex": _regex,
    "not_regex": _regex,
    "json_schema": _json_schema,
    "python": _python,
}
