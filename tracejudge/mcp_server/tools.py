"""Declares the tools, and serves them on standard input and output."""

import asyncio
import time
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from judgecore.errors import UserError
from judgecore.store.database import Database
from rubrics.config import Config
from tracejudge.mcp_server.replies import DATA_NOTICE, as_data, page_reply, transcript_items
from tracejudge.queries import parameters
from tracejudge.queries.arguments import QueryArguments
from tracejudge.queries.paging import LARGEST_PAGE, ItemPage, page_of

_INSTRUCTIONS = (
    "tracejudge judges a sample of an AI agent's production traces. To learn what is failing, call `failures`, then "
    "`verdicts` with a mode's id, then `transcript` with a verdict's subject_id. Take rates from `report` or "
    f"`failures`, and never by counting verdicts, since failures are sampled more often. {DATA_NOTICE}"
)
# Each tool has its query, its default limit, and advice that follows the query's own description.
_TOOLS: dict[str, tuple[type[Any], int, str]] = {
    "failures": (
        parameters.FailureQuery,
        50,
        "Start here to see what is failing. Give an example's trace_id to `transcript`, or a mode's id to `verdicts`.",
    ),
    "report": (
        parameters.ReportQuery,
        50,
        'Use it to find where quality is low, as with by=["feature"], or to compare releases, as with by=["version"] '
        "and a baseline. Then give the segment to `failures`.",
    ),
    "alerts": (
        parameters.AlertQuery,
        10,
        "Use it to learn what changed, and when. Give an example's trace_id to `transcript`.",
    ),
    "verdicts": (
        parameters.VerdictQuery,
        10,
        'Use label="fail", or a mode from `failures`, and give a subject_id to `transcript`. Verdicts are an uneven '
        "sample, so take rates from `report`.",
    ),
    "transcript": (
        parameters.TranscriptQuery,
        LARGEST_PAGE,
        "It has the instructions, the request, each tool call and result, and the answer, in order.",
    ),
    "explain": (
        parameters.ExplanationQuery,
        10,
        "Use it for an id that has no transcript, or to list a conversation's turns.",
    ),
}
_READ_ONLY = types.ToolAnnotations(
    read_only_hint=True, destructive_hint=False, idempotent_hint=True, open_world_hint=False
)


def serve_tools(database: Database, config: Config) -> None:
    """Returns when the client closes standard input."""
    arguments = {name: QueryArguments(query, limit) for name, (query, limit, _) in _TOOLS.items()}
    tools = [
        types.Tool(
            name=name,
            description=f"{query.__doc__} {advice}",
            input_schema=arguments[name].schema,
            annotations=_READ_ONLY,
        )
        for name, (query, _, advice) in _TOOLS.items()
    ]

    def find(name: str, given: dict[str, Any]) -> ItemPage:
        if name not in arguments:
            raise UserError(f"There is no such tool. The tools are: {', '.join(arguments)}.")
        query, after, limit = arguments[name].read(given)
        if name == "transcript":
            return page_of(transcript_items(query.run(database, config)), after, limit)
        page: ItemPage = query.page(database, config, time.time(), after, limit)
        return page

    async def list_tools(_context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(_context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            text, failed = page_reply(await asyncio.to_thread(find, params.name, params.arguments or {})), False
        except UserError as error:
            # A message may quote stored values, such as the versions that have verdicts.
            text, failed = as_data({"error": str(error)}), True
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=failed)

    async def serve() -> None:
        about: dict[str, Any] = {"version": version("tracejudge"), "instructions": _INSTRUCTIONS}
        server = Server("tracejudge", **about, on_list_tools=list_tools, on_call_tool=call_tool)
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    asyncio.run(serve())
