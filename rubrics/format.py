"""The keys of a rubric file."""

import re
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, field_validator, model_validator

from judgecore.documents import NamedPath, Section
from judgecore.settings.fields import Share
from judgecore.settings.sampling import attribute_text
from judgecore.trace import Scope

RubricKind = Literal["pass_fail", "levels", "pairwise", "code"]
Need = Literal["answer", "system", "history", "tool_calls", "failed_tool", "retrieved", "sources", "reference"]
NO_DISQUALIFIER = "none"


def _as_text(given: Any) -> Any:
    if isinstance(given, bool):
        raise ValueError("YAML reads a bare true or false as a switch; put it in quotes")
    if isinstance(given, dict | list):
        raise ValueError("expected text; text with a colon, brackets or bullets must be in quotes or under `|`")
    if isinstance(given, int | float | date):
        raise ValueError("YAML reads this as a number or a date, which may change its spelling; put it in quotes")
    return given


def _whole_number_as_text(given: Any) -> Any:
    return str(given) if type(given) is int else _as_text(given)


def plain_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise ValueError(f"{name!r} cannot be a name: use up to 64 letters, digits, _ and -")
    return name


def _compiles(pattern: str) -> str:
    if "\b" in pattern:
        raise ValueError(r"in double quotes YAML reads \b as a backspace; put the pattern in single quotes")
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"not a valid regular expression: {error}") from None
    return pattern.rstrip("\n")


def _one_or_several(given: Any) -> Any:
    return given if isinstance(given, list) else [] if given is None else [given]


def _segment_value(given: Any) -> Any:
    return attribute_text(given) if isinstance(given, int) else given


Prose = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1), BeforeValidator(_as_text)]
LevelName = Annotated[Prose, BeforeValidator(_whole_number_as_text)]
RubricIdentifier = Annotated[LevelName, AfterValidator(plain_name)]
Pattern = Annotated[str, StringConstraints(min_length=1), BeforeValidator(_as_text), AfterValidator(_compiles)]
SegmentValues = Annotated[
    tuple[Annotated[Prose, BeforeValidator(_segment_value)], ...], Field(min_length=1), BeforeValidator(_one_or_several)
]


class Level(Section):
    score: Share
    anchor: Prose
    example: Prose


class PythonFunction(Section):
    file: NamedPath
    function: Prose = "check"


class CheckSpec(Section):
    exact_match: Literal["case_sensitive", "ignore_case"] | None = None
    regex: Pattern | None = None
    not_regex: Pattern | None = None
    json_schema: dict[str, Any] | None = None
    python: PythonFunction | None = None

    @model_validator(mode="after")
    def _just_one(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError(f"give exactly one of {', '.join(type(self).model_fields)}")
        return self


class RubricFile(Section):
    name: RubricIdentifier | None = None
    description: Prose | None = None
    scope: Scope = "trace"
    question: Prose | None = None
    passes: Prose | None = Field(None, alias="pass")
    fails: Prose | None = Field(None, alias="fail")
    levels: dict[LevelName, Level] | None = Field(None, min_length=2)
    pass_from: LevelName | None = None
    prefer: Prose | None = None
    check: CheckSpec | None = None
    disqualifiers: dict[RubricIdentifier, Prose] = {}
    guidance: Prose | None = None
    context: Prose | None = None
    reference: Prose | None = None
    needs: Annotated[tuple[Need, ...], BeforeValidator(_one_or_several)] = ()
    applies_to: dict[str, SegmentValues] = {}
    urgent: bool = True

    @field_validator("disqualifiers", "applies_to", mode="before")
    @classmethod
    def _empty_heading(cls, given: Any) -> Any:
        return {} if given is None else given

    @property
    def kind(self) -> RubricKind:
        return "code" if self.check else "levels" if self.levels else "pairwise" if self.prefer else "pass_fail"

    @property
    def ranked_levels(self) -> list[tuple[str, Level]]:
        """The levels, from the worst to the best."""
        return sorted((self.levels or {}).items(), key=lambda item: item[1].score)

    @model_validator(mode="after")
    def _keys_of_one_kind(self) -> Self:
        given = {field.alias or name for name, field in type(self).model_fields.items() if getattr(self, name)}
        if not given & {"pass", "fail", "levels", "prefer", "check"}:
            raise ValueError(
                "a rubric needs `pass` and `fail`, or `levels`, or `prefer` (pairwise), or `check`. "
                "`tracejudge rubrics new NAME` writes one to start from"
            )
        called, required, optional = _KEYS[self.kind]
        if missing := required - given:
            raise ValueError(f"a rubric with {called} also needs {_listed(missing)}")
        if unused := given - required - optional - _KEYS_OF_EVERY_KIND:
            raise ValueError(f"a rubric with {called} cannot have {_listed(unused)}")
        if self.prefer and self.scope == "conversation":
            raise ValueError("a rubric with `prefer` compares two answers, so it cannot have `scope: conversation`")
        if NO_DISQUALIFIER in map(str.lower, self.disqualifiers):
            raise ValueError(
                f"a disqualifier cannot be called {NO_DISQUALIFIER!r}, which is how a judge says none applies"
            )
        return self

    @model_validator(mode="after")
    def _levels_can_pass_and_fail(self) -> Self:
        if not self.levels:
            return self
        scores = sorted(level.score for level in self.levels.values())
        if len(set(scores)) < len(scores) or scores[0] != 0:
            raise ValueError("each level needs a score of its own, and the worst level's must be 0")
        passing = [label for label, level in self.levels.items() if level.score > 0]
        if self.pass_from not in passing:
            raise ValueError(f"`pass_from` is {self.pass_from!r}, but must be spelt as one of {', '.join(passing)}")
        return self


_KEYS_OF_EVERY_KIND = {"name", "description", "scope", "reference", "needs", "applies_to", "urgent"}
_KEYS: dict[RubricKind, tuple[str, set[str], set[str]]] = {
    "pass_fail": ("`pass` or `fail`", {"question", "pass", "fail"}, {"disqualifiers", "guidance", "context"}),
    "levels": ("`levels`", {"question", "levels", "pass_from"}, {"disqualifiers", "guidance", "context"}),
    "pairwise": ("`prefer`", {"question", "prefer"}, {"guidance", "context"}),
    "code": ("`check`", {"check"}, set()),
}


def _listed(keys: set[str]) -> str:
    return " and ".join(f"`{key}`" for key in sorted(keys))
