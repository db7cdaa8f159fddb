"""The server's handle on a Ray actor."""

import selectors
import socket
import time
from typing import TYPE_CHECKING, Any

from flwr.app import Message

from fl_ris.engines.printing import show
from fl_ris.engines.wire import Connection
from fl_ris.errors import InputError

if TYPE_CHECKING:
    from fl_ris.engines.ray_cluster import Cluster

_START_S = 120.0
_LIVENESS_S = 1.0


class Worker:
    """Its methods raise OSError when the process has died or frozen."""

    def __init__(
        self, cluster: "Cluster", machine: tuple[str, str], gpus: float, *arguments: Any
    ) -> None:
        """Begin to start; `connect` waits for the end of it."""
        self._cluster, self._address = cluster, machine[1]  # loopback, unless this is a cluster
        self._actor = cluster.start_actor(machine[0], gpus)
        self._listening = cluster.call_actor(self._actor, "listen", self._address, *arguments)
        self._connection: Connection | None = None

    def connect(self) -> None:
        answer = self._cluster.result(self._listening, _START_S)
        if isinstance(answer, str):
            raise InputError(f"on a Ray worker: {answer}")
        port, token = answer
        self._serving = self._cluster.call_actor(self._actor, "serve")
        self._connection = Connection(socket.create_connection((self._address, port), _START_S))
        self._connection.socket.sendall(token)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._connection.socket, selectors.EVENT_READ)

    def send(self, messages: list[Message], timeout_s: float | None, limit_s: float | None) -> None:
        """`timeout_s` is each node's, and `limit_s` the whole worker's."""
        assert self._connection
        self._deadline = None if limit_s is None else time.monotonic() + limit_s
        self._connection.socket.settimeout(limit_s)
        self._connection.send(messages, timeout_s)

    def receive(self) -> list[Message]:
        assert self._connection
        while not self._selector.select(_LIVENESS_S):
            # A machine that is lost closes no connection.
            if self._cluster.first_done([self._serving], 0) is not None:
                raise ConnectionError("the worker has ended")
            if self._deadline is not None and time.monotonic() > self._deadline:
                raise TimeoutError
        replies, printed = self._connection.receive()
        show(printed)
        return replies

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._selector.close()
            self._connection = None
        self._cluster.kill_actor(self._actor)
