"""Flower messages as bytes, which hold only plain values and raw arrays. Nothing is unpickled."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgpack
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict

from fl_ris.messages.flower_internals import (
    metadata_values,
    restore_message,
    unchecked,
    unchecked_array,
)

Parts = list[bytes]  # all that is small, and then each large array as it is, uncopied
_LARGE_BYTES = 2**17


def encode(messages: Sequence[Message], remark: Any) -> Parts:
    large: Parts = []
    head = msgpack.packb([remark, [_plain(message, large) for message in messages]])
    return [head, *large]


def decode(parts: Parts) -> tuple[list[Message], Any]:
    (remark, messages), large = msgpack.unpackb(parts[0]), iter(parts[1:])
    return [_message(values, large) for values in messages], remark


def copied(message: Message) -> Message:
    """With records of its own, as if it had crossed a network."""
    return decode(encode([message], None))[0][0]


def _plain(message: Message, large: Parts) -> list[Any]:
    if message.has_error():
        return [metadata_values(message), [message.error.code, message.error.reason]]
    records: dict[str, Any] = {}
    for name, record in message.content.items():
        if isinstance(record, ArrayRecord):
            records[name] = ("arrays", {k: _plain_array(a, large) for k, a in record.items()})
        else:
            kind = "metrics" if isinstance(record, MetricRecord) else "config"
            records[name] = (kind, dict(record))
    return [metadata_values(message), records]


def _plain_array(array: Array, large: Parts) -> tuple[Any, ...]:
    if is_large := len(array.data) >= _LARGE_BYTES:
        large.append(array.data)
    return array.dtype, array.shape, array.stype, None if is_large else array.data


def _message(values: list[Any], large: Iterator[bytes]) -> Message:
    metadata, body = values
    if isinstance(body, list):
        return restore_message(metadata, Error(*body))
    records = {name: _record(kind, items, large) for name, (kind, items) in body.items()}
    return restore_message(metadata, unchecked(RecordDict, records))


def _record(kind: str, items: dict[str, Any], large: Iterator[bytes]) -> Any:
    """Flower has checked its items on the other side."""
    if kind != "arrays":
        return unchecked(MetricRecord if kind == "metrics" else ConfigRecord, items)
    arrays = {
        key: unchecked_array(dtype, tuple(shape), stype, next(large) if data is None else data)
        for key, (dtype, shape, stype, data) in items.items()
    }
    return unchecked(ArrayRecord, arrays)
