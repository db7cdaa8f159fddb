"""The server's handle on a Ray actor."""

import time
from multiprocessing.connection import Client, Connection
from typing import TYPE_CHECKING, Any

from flwr.app import Message

from fl_ris.engines import short_cut, wire
from fl_ris.engines.printing import show
from fl_ris.errors import InputError

if TYPE_CHECKING:
    from fl_ris.engines.ray_cluster import Cluster

_START_S = 120.0
_LIVENESS_S = 1.0


class Worker:
    """Reached by Ray's own calls. Its methods raise OSError when the process has died or frozen."""

    def __init__(self, cluster: "Cluster", actor: int, *arguments: Any) -> None:
        """Begin to start; `connect` waits for the end of it."""
        self._cluster, self._actor = cluster, actor
        self._call = cluster.call_actor(actor, "start", *arguments)

    def connect(self) -> None:
        if problem := self._cluster.result(self._call, _START_S):
            raise InputError(f"on a Ray worker: {problem}")

    def send(self, messages: list[Message], timeout_s: float | None) -> None:
        """`timeout_s` is each node's."""
        self._send(wire.encode(messages, timeout_s))

    def receive(self, limit_s: float | None) -> list[Message]:
        replies, printed = wire.decode(self._receive(limit_s))
        show(printed)
        return replies

    def close(self) -> None:
        self._cluster.kill_actor(self._actor)

    def _send(self, parts: wire.Parts) -> None:
        self._call = self._cluster.call_actor(self._actor, "answer", parts)

    def _receive(self, limit_s: float | None) -> wire.Parts:
        parts: wire.Parts = self._cluster.result(self._call, limit_s)
        return parts


class NearbyWorker(Worker):
    """Reached over the short cut. `place` is its number, and how many workers there are."""

    def __init__(
        self,
        place: tuple[int, int],
        stall_s: float,
        cluster: "Cluster",
        actor: int,
        *arguments: Any,
    ) -> None:
        super().__init__(cluster, actor, *arguments)
        self._place, self._stall_s = place, stall_s
        self._path = f"{cluster.private_folder}/worker-{actor}"
        self._listening = cluster.call_actor(actor, "listen", self._path)
        self._connection: Connection | None = None

    def connect(self) -> None:
        super().connect()
        self._cluster.result(self._listening, _START_S)
        self._call = self._cluster.call_actor(self._actor, "serve", *self._place)
        self._connection = Client(self._path)
        short_cut.tune(self._connection, self._stall_s)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        super().close()

    def _send(self, parts: wire.Parts) -> None:
        assert self._connection
        short_cut.send(self._connection, parts)

    def _receive(self, limit_s: float | None) -> wire.Parts:
        assert self._connection
        began = time.monotonic()
        while not self._connection.poll(_LIVENESS_S):
            # A process that a dead worker has forked keeps its socket open.
            if self._cluster.first_done([self._call], 0) is not None:
                raise ConnectionError("the worker has ended")
            if limit_s is not None and time.monotonic() - began > limit_s:
                raise TimeoutError
        return short_cut.receive(self._connection)
