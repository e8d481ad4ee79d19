"""Decodes OTLP protobuf, repairing text that is not UTF-8, and joins messages that are already encoded.

The Collector passes such text on, and protobuf would refuse the whole request, with every other trace in it.
"""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, TypeVar

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

MessageT = TypeVar("MessageT", bound=Message)


def decode(kind: type[MessageT], body: bytes) -> MessageT:
    try:
        return kind.FromString(body)
    except DecodeError:
        try:
            lenient = _with_bytes_for_text(kind.DESCRIPTOR).FromString(body)
        except DecodeError:
            name = kind.DESCRIPTOR.name
            raise ValueError(f"not a protobuf {name}: it is cut, corrupt or nested too deeply") from None
    _repair_text(lenient, kind.DESCRIPTOR)
    return kind.FromString(lenient.SerializeToString())


def with_children(parent: bytes, field_number: int, children: Iterable[bytes]) -> bytes:
    """Appends encoded messages to a repeated field of an encoded one, without decoding them as protobuf would."""
    parts = [parent]
    for child in children:
        parts += _field_header(field_number, len(child)), child
    return b"".join(parts)


@lru_cache(maxsize=2**14)
def _field_header(field_number: int, length: int) -> bytes:
    """Encodes a field number under 16 and protobuf's wire type 2 in one byte, followed by the length as a varint."""
    header = [field_number << 3 | 2]
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])


@cache
def _with_bytes_for_text(descriptor: Any) -> type[Message]:
    pool = descriptor_pool.DescriptorPool()

    def add(file: Any) -> None:
        for dependency in file.dependencies:
            add(dependency)
        copy = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
        messages = list(copy.message_type)
        for message in messages:
            messages.extend(message.nested_type)
            for field in message.field:
                if field.type == field.TYPE_STRING:
                    field.type = field.TYPE_BYTES
        pool.Add(copy)

    add(descriptor.file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(descriptor.full_name))


def _repair_text(message: Message, original: Any) -> None:
    for field, value in message.ListFields():
        declared = original.fields_by_name[field.name]
        if declared.message_type:
            for child in value if declared.is_repeated else [value]:
                _repair_text(child, declared.message_type)
        elif declared.type == FieldDescriptor.TYPE_STRING and declared.is_repeated:
            value[:] = [item.decode(errors="replace").encode() for item in value]
        elif declared.type == FieldDescriptor.TYPE_STRING:
            setattr(message, field.name, value.decode(errors="replace").encode())
