"""Makes a command's options from the parameters that its query declares."""

import inspect
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from functools import wraps
from typing import Annotated, Any

import typer


def with_query_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces the command's parameter `query` by an option for each of its fields, or an argument if required."""
    declared = inspect.signature(command).parameters
    query: Any = declared["query"].annotation
    others = [each.replace(kind=each.KEYWORD_ONLY) for each in declared.values() if each.name != "query"]

    @wraps(command)
    def run(**given: Any) -> None:
        values = {each.name: given.pop(each.name) for each in fields(query)}
        command(query=query(**values), **given)

    parameters = [*map(_option, fields(query)), *others]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _option(field: Field[Any]) -> inspect.Parameter:
    shown = {"help": field.metadata["description"], "metavar": field.metadata["metavar"]}
    if field.default is MISSING:
        option, default = typer.Argument(**shown), inspect.Parameter.empty
    else:
        option, default = typer.Option(f"--{field.name}", case_sensitive=False, **shown), field.default
    annotation = Annotated[field.type, option]  # type: ignore[name-defined]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
