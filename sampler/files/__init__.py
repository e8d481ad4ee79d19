"""Reads trace files as a stream of OTLP requests. A file's content decides its format, and its name is ignored."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from judgecore.compression import zstd
from judgecore.errors import UserError
from sampler.files.json_records import records_in_json
from sampler.files.protobuf_records import RESOURCE_TAG, framed_records, requests_in_protobuf, resource_records
from sampler.formats.records import at_place, requests_in
from sampler.otlp.from_json import OnBadRecord
from sampler.otlp.records import OtlpRequest, messages_in

_GZIP = b"\x1f\x8b"
_ZSTD = b"\x28\xb5\x2f\xfd"
_FRAME = re.compile(rb"[\0-\x08].{3}(\n|\{\"|" + re.escape(_ZSTD) + rb")|\0{4}", re.DOTALL)
_CONTROL_CHARACTER = re.compile(rb"[\x01-\x08\x0e-\x1f]")
# The Collector compresses each record, and a user may compress the file around them.
_MAX_LAYERS = 4
_MAX_BAD_RECORDS_AT_START = 1000


def read_file(path: Path, on_bad_record: OnBadRecord) -> Iterator[OtlpRequest]:
    """Reports each bad record as "FILE, PLACE: CAUSE". Raises UserError instead if no record is good."""
    # Problems are held back until a good record shows that this is a trace file at all.
    held: list[str] = []
    is_recognised = False

    def refusal() -> UserError:
        return UserError(f"Cannot read {path}, {held[0]}." if held else f"{path} holds no spans or log records.")

    def report(problem: str) -> None:
        if is_recognised:
            on_bad_record(f"{path}, {problem}")
            return
        held.append(problem)
        if len(held) > _MAX_BAD_RECORDS_AT_START:
            raise refusal()

    try:
        with path.open("rb") as stream:
            for request in filter(lambda request: any(messages_in(request)), _read_stream(stream, report, 0)):
                is_recognised = True
                while held:
                    report(held.pop(0))
                yield request
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if not is_recognised:
        raise refusal()


def _read_stream(stream: io.BufferedReader, report: OnBadRecord, layers: int) -> Iterator[OtlpRequest]:
    head = stream.peek(1)[:4096]
    if layers > _MAX_LAYERS:
        report("at its start: compressed too many times over")
    elif head.startswith((_GZIP, _ZSTD)):
        unpacked = gzip.GzipFile(fileobj=stream) if head.startswith(_GZIP) else zstd.ZstdFile(stream)
        yield from _read_stream(io.BufferedReader(_UntilDamage(unpacked, report)), report, layers + 1)
    elif _FRAME.match(head):
        for place, body in framed_records(stream, report):
            if body.startswith(RESOURCE_TAG):
                yield from requests_in_protobuf(body, at_place(place, report))
            else:
                yield from _read_stream(io.BufferedReader(io.BytesIO(body)), at_place(place, report), layers + 1)
    # The tag is also a newline, which JSON may begin with.
    elif head.startswith(RESOURCE_TAG) and _CONTROL_CHARACTER.search(head):
        for place, body in resource_records(stream, report):
            yield from requests_in_protobuf(body, at_place(place, report))
    elif (encoding := json.detect_encoding(head)) == "utf-8" and b"\0" in head:
        report("at its start: not a trace file. If it is a zip or tar archive, unpack it first")
    else:
        try:
            for place, record in records_in_json(io.TextIOWrapper(stream, encoding, "surrogateescape"), report):
                yield from requests_in(record, at_place(place, report))
        except UnicodeDecodeError:
            report(f"text: not valid {encoding.upper()}; save the file as UTF-8")


class _UntilDamage(io.RawIOBase):
    """Ends where compressed data is damaged or cut, so that all that came before is still read."""

    def __init__(self, unpacked: io.BufferedIOBase, report: OnBadRecord) -> None:
        self._unpacked: io.BufferedIOBase | None = unpacked
        self._report = report

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._unpacked.readinto1(buffer) if self._unpacked else 0
        except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError):
            self._unpacked = None
            self._report("compressed data: damaged or cut short; what comes after the damage is not read")
            return 0
