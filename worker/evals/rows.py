"""Reads the rows of a JSON Lines or CSV file as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from judgecore.errors import UserError

MAX_BYTES = 256 * 2**20
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xls", ".xlsx", ".ods")
_SEPARATORS = ",;\t|"
_LINES_SEARCHED_FOR_HEADER = 30


class NotRows(UserError):
    """Nothing shows that the file was meant as rows, so it may be a damaged file of another kind."""


class FileRow(NamedTuple):
    """`place` says where the row is, for messages. The keys of `cells` are spelled by `column_name`."""

    place: str
    cells: dict[str, Any]


def column_name(heading: str) -> str:
    """`Human Label` and `humanLabel` are both `human_label`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s-]+", "_", heading.strip().lstrip("\ufeff")).lower()


def row_of(record: Any, place: str) -> FileRow:
    if not isinstance(record, Mapping):
        raise UserError(f'{place}: expected an object such as {{"id": "1", "input": "...", "output": "..."}}.')
    names = [column_name(str(key)) for key in record]
    _refuse_repeats(names, place)
    return FileRow(place, dict(zip(names, record.values(), strict=True)))


def read_rows(path: Path, required: Collection[str]) -> Iterator[FileRow]:
    """A table's header is its first row that names the `required` columns."""
    text = _text(path)
    if path.suffix.lower() in _JSON_SUFFIXES or text.lstrip().startswith("{"):
        return _json_rows(text, path)
    return _table_rows(text, path, required)


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than {MAX_BYTES >> 20} MB. Split it, or take a sample of its rows.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        if path.suffix.lower() not in _TABLE_SUFFIXES:
            raise NotRows(f"{path}, line {line}: not UTF-8 text. Rows must be saved as UTF-8.") from None
        raise UserError(
            f'{path}, line {line}: not UTF-8 text. Save the file as UTF-8; in a spreadsheet, choose "CSV UTF-8".'
        ) from None


def _json_rows(text: str, path: Path) -> Iterator[FileRow]:
    if text.lstrip().startswith("["):
        for number, record in enumerate(_parse(text, path, first_line=1), 1):
            yield row_of(record, f"{path}, item {number}")
        return
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield row_of(_parse(line, path, number), f"{path}, line {number}")


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise (NotRows if first_line == 1 else UserError)(
            f"{path}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg}). "
            "Write one whole object on each line, with null in place of NaN."
        ) from None


def _table_rows(text: str, path: Path, required: Collection[str]) -> Iterator[FileRow]:
    csv.field_size_limit(MAX_BYTES)
    lines = io.StringIO(text).readlines()
    header_line, separator, names = _header(lines, path, required)
    _refuse_repeats(names, f"{path}, line {header_line}")
    reader = csv.reader(lines[header_line:], delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        place = f"{path}, line {header_line + reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            raise UserError(
                f'{place}: a quoted cell does not end properly. Close its quote, and double any " inside it.'
            ) from None
        if any(cell.strip() for cell in cells[len(names) :]):
            raise UserError(
                f"{place}: {len(cells)} cells under {len(names)} headings. Put text that holds {separator!r} in quotes."
            )
        is_header_again = bool(cells) and column_name(cells[0][:100]) == names[0] and _names(cells) == names
        if any(cell.strip() for cell in cells) and not is_header_again:
            yield FileRow(place, dict(zip(names, cells, strict=False)))


def _header(lines: list[str], path: Path, required: Collection[str]) -> tuple[int, str, list[str]]:
    """Returns the header's line number, the separator and the column names."""
    candidates = [
        (number, separator, _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True))))
        for number, line in enumerate(islice(lines, _LINES_SEARCHED_FOR_HEADER), 1)
        for separator in _SEPARATORS
    ]
    nearest = max(candidates, key=lambda candidate: len(set(required) & set(candidate[2])), default=(0, "", []))
    if missing := [name for name in required if name not in nearest[2]]:
        error = NotRows if len(missing) == len(required) and path.suffix.lower() not in _TABLE_SUFFIXES else UserError
        raise error(
            f"{path} has no column named {' or '.join(missing)}. It needs a row of headings with {', '.join(required)}."
        )
    return nearest


def _names(headings: list[str]) -> list[str]:
    return [column_name(heading) for heading in headings]


def _refuse_repeats(names: list[str], place: str) -> None:
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise UserError(f"{place}: two columns are named {name!r}. Rename or remove one.")
        seen.add(name)
