"""Finds rubric files, and makes rubrics of them with a version that follows their content."""

import ast
import difflib
import hashlib
from dataclasses import replace
from importlib.util import decode_source
from pathlib import Path
from typing import Any

import orjson

from judgecore.documents import read_yaml, validate
from judgecore.errors import UserError
from judgecore.settings import Settings
from judgecore.settings.rubrics import LimitedRubric
from judgecore.trace import Agent, Message, OfferedTool, ToolCall, Transcript
from rubrics.checks.methods import CodeCheck
from rubrics.format import CheckSpec, Need, PythonFunction, RubricFile
from rubrics.prompt.instructions import reply_schema, system_prompt
from rubrics.prompt.rendering import render
from rubrics.rubric import Grade, Rubric
from rubrics.validation import refuse_unusable

_BUILT_IN = Path(__file__).parent
# Rendered into every version, so that a change to how transcripts are shown is a change of version too.
_SPECIMEN = Transcript(
    request="request",
    answer="answer",
    system="system",
    history=(Message("user", "earlier"),),
    steps=(
        Message("assistant", "step"),
        ToolCall("tool", "{}", "long " * 2000, False),
        ToolCall("tool", "{}", "", True, "other", depth=1),
    ),
    retrieved=("</trace:retrieved>",),
    reference="reference",
    other_agents=(Agent("other", tools=(OfferedTool("tool", "description", "parameters"),)),),
)


def built_in_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.yaml"))


def load_rubrics(settings: Settings) -> dict[str, Rubric]:
    loaded: dict[str, Rubric] = {}
    for entry in settings.rubrics:
        rubric = _limited(entry) if isinstance(entry, LimitedRubric) else load_rubric(entry)
        if rubric.name in loaded:
            raise UserError(f"Two entries under `rubrics` are called {rubric.name}. Remove one, or change its `name`.")
        refuse_unusable(rubric, settings)
        loaded[rubric.name] = rubric
    if unused := settings.drift.regression_sets.keys() - loaded.keys():
        raise UserError(
            f"`drift.regression_sets` has a set for {min(unused)!r}, which is not under `rubrics`. "
            f"Name it after one of {', '.join(loaded)}, or remove it."
        )
    return loaded


def _limited(entry: LimitedRubric) -> Rubric:
    rubric = load_rubric(entry.name)
    if entry.applies_to is None:
        return rubric
    rubric = replace(rubric, applies_to={name: tuple(sorted(values)) for name, values in entry.applies_to.items()})
    return replace(rubric, version=_version(rubric))


def load_rubric(name_or_path: str | Path) -> Rubric:
    """Text with a dot or a slash in it is a path; other text names a built-in rubric."""
    path = rubric_path(name_or_path)
    return rubric_of(read_yaml(path), path)


def rubric_of(document: Any, path: Path) -> Rubric:
    if isinstance(document, dict) and document.get("name") is None:
        document = document | {"name": path.stem}
    file = validate(RubricFile, document, path)
    name = file.name or path.stem
    check = _code_check(file.check, path) if file.check else None
    needs: set[Need] = set(file.needs)
    if file.prefer or (file.check and file.check.exact_match):
        needs.add("reference")
    rubric = Rubric(
        name=name,
        version="",
        description=" ".join((file.description or file.question or "").split()),
        kind=file.kind,
        urgent=file.urgent,
        grades=_grades(file),
        needs=tuple(sorted(needs)),
        applies_to={segment: tuple(sorted(values)) for segment, values in file.applies_to.items()},
        reference=file.reference,
        check=check,
        system="" if check else system_prompt(name, file),
        schema={} if check else reply_schema(file),
        scope=file.scope,
        file=path,
    )
    return replace(rubric, version=_version(rubric))


def rubric_path(name_or_path: str | Path) -> Path:
    if isinstance(name_or_path, Path) or not set(name_or_path).isdisjoint("./\\"):
        return Path(name_or_path)
    names = built_in_names()
    if name_or_path not in names:
        nearest = difflib.get_close_matches(name_or_path.lower(), names, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else f"They are {', '.join(names)}."
        raise UserError(
            f"No built-in rubric is called {name_or_path!r}. {hint} "
            f"For your own, give its file, such as ./{name_or_path}.yaml."
        )
    return _BUILT_IN / f"{name_or_path}.yaml"


def _grades(file: RubricFile) -> dict[str, Grade]:
    if file.levels and file.pass_from:
        bar = file.levels[file.pass_from].score
        return {label: Grade(level.score, level.score >= bar, level.anchor) for label, level in file.ranked_levels}
    if file.prefer:
        return {
            "loss": Grade(0.0, False, "The reference answer is better."),
            "tie": Grade(0.5, True, "Neither is better."),
            "win": Grade(1.0, True, "The answer is better than the reference."),
        }
    return {
        "fail": Grade(0.0, False, file.fails or "The answer fails the check."),
        "pass": Grade(1.0, True, file.passes or "The answer passes the check."),
    }


def _code_check(check: CheckSpec, path: Path) -> CodeCheck:
    if check.python:
        return CodeCheck("python", _source(check.python, path), str(check.python.file), check.python.function)
    if check.json_schema is not None:
        return CodeCheck("json_schema", _schema_text(check.json_schema, path))
    return next(CodeCheck(method, rule) for method, rule in check if rule is not None)


def _source(python: PythonFunction, path: Path) -> str:
    try:
        source = decode_source(python.file.read_bytes())
        tree = ast.parse(source, python.file.name)
    except OSError as error:
        raise UserError(f"{path}: check.python: cannot read {python.file}: {error.strerror}.") from None
    except (SyntaxError, ValueError) as error:
        raise UserError(f"{path}: check.python: {python.file} is not valid Python: {error}.") from None
    if not any(isinstance(node, ast.FunctionDef) and node.name == python.function for node in tree.body):
        raise UserError(f"{path}: check.python: {python.file} has no top-level `def {python.function}(transcript)`.")
    return source


def _schema_text(schema: dict[str, Any], path: Path) -> str:
    from jsonschema import SchemaError
    from jsonschema.validators import validator_for

    try:
        text = orjson.dumps(schema, option=orjson.OPT_SORT_KEYS).decode()
        validator_for(schema).check_schema(schema)
    except orjson.JSONEncodeError as error:
        raise UserError(f"{path}: check.json_schema: {error}. Put keys such as true and 200 in quotes.") from None
    except SchemaError as error:
        raise UserError(
            f"{path}: check.json_schema: not a valid schema at {error.json_path}: {error.message}."
        ) from None
    return text


def _version(rubric: Rubric) -> str:
    """Covers what can change a verdict or which traces get one, but not comments, spacing or the order of keys."""
    method: list[object]
    if check := rubric.check:
        rule = ast.unparse(ast.parse(check.rule)) if check.method == "python" else check.rule
        method = [check.method, rule, check.function, rubric.reference]
    else:
        shown = render(_SPECIMEN, 1000, ("first", "second") if rubric.kind == "pairwise" else None).text
        method = [rubric.system.split(), (rubric.reference or "").split(), rubric.schema, shown]
    if rubric.scope == "conversation":
        method.append(rubric.scope)
    scores = {label: (grade.score, grade.passed) for label, grade in rubric.grades.items()}
    content = orjson.dumps([method, scores, rubric.needs, rubric.applies_to], option=orjson.OPT_SORT_KEYS)
    return hashlib.blake2b(content, digest_size=6).hexdigest()
