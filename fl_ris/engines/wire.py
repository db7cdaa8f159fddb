"""Flower messages over a socket, as plain values and raw arrays. Nothing is pickled.

A Ray call that returns a megabyte takes longer than a whole MNIST round, so Ray places and
watches the workers, and their rounds go over a connection of their own.
"""

import io
import socket
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgpack
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict

from fl_ris.messages.flower_internals import metadata_values, restore_message

_LENGTH = struct.Struct("!Q")
_BUFFER_BYTES = 2**18


def _encode(message: Message, blobs: list[bytes]) -> list[Any]:
    """Plain values. The arrays' bytes go to `blobs`, so that they are not copied."""
    if message.has_error():
        return [metadata_values(message), [message.error.code, message.error.reason]]
    records: dict[str, Any] = {}
    for name, record in message.content.items():
        if isinstance(record, ArrayRecord):
            blobs += [array.data for array in record.values()]
            arrays = {k: (a.dtype, a.shape, a.stype, len(a.data)) for k, a in record.items()}
            records[name] = ("arrays", arrays)
        else:
            kind = "metrics" if isinstance(record, MetricRecord) else "config"
            records[name] = (kind, dict(record))
    return [metadata_values(message), records]


def _decode(values: list[Any], read: Callable[[int], bytes]) -> Message:
    metadata, body = values
    if isinstance(body, list):
        return restore_message(metadata, Error(*body))
    content = RecordDict()
    for name, (kind, items) in body.items():
        if kind == "arrays":
            content[name] = record = ArrayRecord()
            for key, (dtype, shape, stype, length) in items.items():
                record[key] = Array(dtype, tuple(shape), stype, read(length))
        else:
            content[name] = MetricRecord(items) if kind == "metrics" else ConfigRecord(items)
    return restore_message(metadata, content)


def copied(message: Message) -> Message:
    """With records of its own, as if it had crossed a network."""
    blobs: list[bytes] = []
    values = msgpack.unpackb(msgpack.packb(_encode(message, blobs)))
    unread: Iterator[bytes] = iter(blobs)
    return _decode(values, lambda _: next(unread))


class Connection:
    """Sends batches of messages, each with a remark. A peer that has gone raises ConnectionError.

    The two ends speak in turn, so nothing lies unread in the buffer between batches.
    """

    def __init__(self, connected: socket.socket) -> None:
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket, self._reader = connected, connected.makefile("rb")
        # Buffered, so that the peer wakes only once.
        self._writer = io.BufferedWriter(connected.makefile("wb", 0), _BUFFER_BYTES)

    def send(self, messages: Sequence[Message], remark: Any) -> None:
        blobs: list[bytes] = []
        head = msgpack.packb([remark, [_encode(message, blobs) for message in messages]])
        self._writer.writelines([_LENGTH.pack(len(head)), head, *blobs])
        self._writer.flush()

    def receive(self) -> tuple[list[Message], Any]:
        (length,) = _LENGTH.unpack(self.read(_LENGTH.size))
        remark, messages = msgpack.unpackb(self.read(length))
        return [_decode(values, self.read) for values in messages], remark

    def read(self, length: int) -> bytes:
        content = self._reader.read(length)
        if len(content) < length:
            raise ConnectionError("the peer has gone")
        return content

    def close(self) -> None:
        self._reader.close()
        self._writer.raw.close()  # without sending what a peer that froze never took
        self.socket.close()
