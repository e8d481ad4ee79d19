"""Finds secrets by the name of their column, in CSV, in printed tables and in SQL `INSERT` statements."""

import re
from collections.abc import Iterator

from judgecore.masking.names import Expect, expected_in_column, is_secret

_COLUMN_NAME = r"""[ "*`]{0,60}+(?:[^\W\d][\w.-]{0,40}+(?: \w{1,20}+){0,3}+)[ "*`]{0,60}+"""
_HEADER = re.compile(rf"\ufeff?[,|]?{_COLUMN_NAME}(?P<delimiter>[,;|\t]){_COLUMN_NAME}(?:\1{_COLUMN_NAME})*+\|?\s*+")
_RULE = re.compile(r"[ |+:]*+-{2}[\s|+:-]*+")
_CELLS = {
    delimiter: re.compile(rf'(?:^|[{delimiter}]) *+(?:["`]((?:[^"`]|"")*+)["`] *+|([^{delimiter}]*+))')
    for delimiter in ",;|\t"
}
_INSERT = re.compile(r"""into\s+[\w."`\[\]]{1,200}+\s*+\((?P<columns>[^()]{1,4000}+)\)\s*+values\s*+(?=\()""", re.I)
_SQL_TOKEN = re.compile(r"""'((?:[^'\\]|''|\\.)*+)'|"([^"]*+)"|(?<![\w$:?])(\d++)|[(),;]|[^\W\d]\w*+""")


def table_secrets(text: str) -> Iterator[tuple[int, int]]:
    """A table is a line of column names, and the lines after it that have as many cells."""
    columns: list[Expect | None] = []
    delimiter, is_padded, end = "", False, 0
    for line in text.splitlines(keepends=True):
        start, end = end, end + len(line)
        if columns and _RULE.fullmatch(line):
            is_padded = False
        elif columns and len(cells := _cells(line, delimiter)) == len(columns):
            for (left, right), expect in zip(cells, columns, strict=True):
                # Words after a comma and a space are more often prose or code than a table.
                strict = Expect.NOT_A_WORD if is_padded and expect is Expect.ANY_TEXT else expect
                if strict and is_secret(line[left:right], strict):
                    yield start + left, start + right
        elif header := _HEADER.fullmatch(line):
            delimiter = header["delimiter"]
            is_padded = f"{delimiter} " in line
            columns = [expected_in_column(line[left:right]) for left, right in _cells(line, delimiter)]
        else:
            columns = []


def _cells(line: str, delimiter: str) -> list[tuple[int, int]]:
    cells = _CELLS[delimiter].finditer(line.rstrip("\r\n"))
    return [_trimmed(cell, cell.lastindex or 0) for cell in cells]


def _trimmed(match: re.Match[str], group: int) -> tuple[int, int]:
    return match.start(group), match.start(group) + len(match[group].rstrip())


def inserted_secrets(text: str) -> Iterator[tuple[int, int]]:
    position = 0
    while statement := _INSERT.search(text, position):
        columns = dict(enumerate(map(expected_in_column, statement["columns"].split(","))))
        position, depth, index = statement.end(), 0, 0
        remaining: dict[int, Expect | None] = {}
        for token in _SQL_TOKEN.finditer(text, position):
            if depth == 0 and token[0] not in "(,":
                break
            position = token.end()
            if token[0] == "(" and depth == 0:
                index, remaining = 0, dict(columns)
            depth += (token[0] == "(") - (token[0] == ")")
            index += token[0] == "," and depth == 1
            # Only a cell's first literal counts, as in crypt('the password', gen_salt('bf')).
            group = token.lastindex
            if group and (expect := remaining.pop(index, None)) and is_secret(token[group], expect):
                yield token.span(group)
