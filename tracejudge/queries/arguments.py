"""Describes a query's parameters as JSON Schema, and checks a request's arguments against them."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any, NamedTuple

from pydantic import ConfigDict, Field, ValidationError, create_model

from judgecore.errors import UserError
from tracejudge.queries.paging import LARGEST_PAGE

_LONGEST_TEXT = 2000
_MOST_REPEATS = 20


class QueryRequest(NamedTuple):
    query: Any
    after: str | None
    limit: int


class QueryArguments:
    """The parameters of one class of `parameters`. With a `default_limit`, they include `limit` and `after`."""

    def __init__(self, query: type[Any], default_limit: int | None) -> None:
        self._query = query
        self.repeatable = {each.name for each in fields(query) if each.type == list[str] | None}
        declared: dict[str, Any] = {}
        for each in fields(query):
            default = ... if each.default is MISSING else each.default
            most = _MOST_REPEATS if each.name in self.repeatable else None
            declared[each.name] = each.type, Field(default, description=each.metadata["description"], max_length=most)
        if default_limit:
            declared["limit"] = int, Field(default_limit, ge=1, le=LARGEST_PAGE, description="The most items to list.")
            declared["after"] = str | None, Field(None, description="The `next` of the page before.")
        config = ConfigDict(extra="forbid", str_max_length=_LONGEST_TEXT)
        self._model = create_model(query.__name__, __config__=config, **declared)

    @property
    def schema(self) -> dict[str, Any]:
        """A parameter that may be None is shown with its other type alone, since leaving it out means the same."""
        schema: dict[str, Any] = self._model.model_json_schema()
        for described in schema["properties"].values():
            del described["title"]
            if "anyOf" in described:
                described |= described.pop("anyOf")[0]
                del described["default"]
        return schema

    def read(self, given: Mapping[str, Any]) -> QueryRequest:
        try:
            values = dict(self._model.model_validate(given))
        except ValidationError as error:
            detail = error.errors()[0]
            name = str(detail["loc"][0])[:100] if detail["loc"] else "arguments"
            if detail["type"] == "extra_forbidden":
                known = ", ".join(self._model.model_fields)
                raise UserError(f"There is no parameter `{name}`. The parameters are: {known}.") from None
            raise UserError(f"`{name}` is not valid: {detail['msg']}.") from None
        for name, value in values.items():
            # A script with an unset variable must not get every user's verdicts in place of one's.
            if value == "" and name != "after":
                raise UserError(f"`{name}` is empty. Give it a value, or leave it out.")
            if "\0" in "".join(value if isinstance(value, list) else [str(value)]):
                raise UserError(f"`{name}` has a NUL character. Remove it.")
        after, limit = values.pop("after", None), values.pop("limit", LARGEST_PAGE)
        return QueryRequest(self._query(**values), after, limit)
