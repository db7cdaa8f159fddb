"""A Unix socket between the server and a worker of its own Ray, in a folder closed to others.

A Ray call that returns a megabyte takes longer than a whole MNIST round.
"""

import math
import socket
import struct
from multiprocessing.connection import Connection

_BUFFER_BYTES = 2**22


def tune(connection: Connection, stall_s: float = 0) -> None:
    """Let a reply fit the buffer, and let a transfer that stalls for so long raise an OSError."""
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as same:
        same.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            same.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", math.ceil(stall_s), 0))
        same.setblocking(True)  # whatever socket.setdefaulttimeout has made of it


def send(connection: Connection, parts: list[bytes]) -> None:
    """No part is empty, so an empty one marks the end."""
    for part in (*parts, b""):
        connection.send_bytes(part)


def receive(connection: Connection) -> list[bytes]:
    try:
        return list(iter(connection.recv_bytes, b""))
    except EOFError:
        raise ConnectionError("the peer has gone") from None
