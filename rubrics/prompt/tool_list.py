"""Lists the tools that an agent was offered, one to a line, in full or within a number of bytes."""

from bisect import bisect_right
from collections.abc import Sequence

from judgecore.trace import OfferedTool
from rubrics.prompt.truncation import byte_size


def tool_list(tools: Sequence[OfferedTool]) -> str:
    return "\n".join(_line(f"{tool.name}({tool.parameters})", tool.description) for tool in tools)


def shortened_tool_list(tools: Sequence[OfferedTool], room: int) -> str:
    """Drops the parameters, then cuts the longest descriptions to one length. Empty if even the names do not fit."""

    def listed(length: int) -> str:
        return "\n".join(_line(tool.name, _opening(tool.description, length)) for tool in tools)

    lengths = range(min(max(len(tool.description) for tool in tools), room) + 1)
    fitting = bisect_right(lengths, room, key=lambda length: byte_size(listed(length)))
    return listed(fitting - 1) if fitting else ""


def _line(heading: str, description: str) -> str:
    return f"{heading}: {description}" if description else heading


def _opening(description: str, length: int) -> str:
    if len(description) <= length:
        return description
    return f"{description[: length - 3]}..." if length > len("...") else ""
