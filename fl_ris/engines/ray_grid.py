"""The engine `ray`: nodes on persistent actors, with one exchange with each actor in a round."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from flwr.app import Error, Message
from flwr.common.constant import ErrorCode

from fl_ris.engines.caller import Caller
from fl_ris.engines.grid import FIRST_NODE_ID, DirectGrid
from fl_ris.engines.processes import janitor
from fl_ris.engines.ray_session import ray_session
from fl_ris.engines.sizing import nodes_and_workers
from fl_ris.engines.worker import NearbyWorker, Worker
from fl_ris.errors import FlRisError
from fl_ris.settings import Settings
from fl_ris.settings.names import Name
from fl_ris.settings.plugins import build
from fl_ris.system.machine import MAX_DEFAULT_THREADS

if TYPE_CHECKING:
    from fl_ris.engines.ray_cluster import Cluster

_START_ATTEMPTS = 3
_GRACE_S = 5.0


class RayGrid(DirectGrid):
    """A worker that dies or freezes is replaced."""

    def __init__(self, settings: Settings, cluster: "Cluster", data: Path | None) -> None:
        machines, cores = len(cluster.machines("CPU")), cluster.cores()
        nodes, workers = nodes_and_workers(settings, machines, cores)
        super().__init__(settings, nodes)
        threads = settings.threads or min(cores // workers, MAX_DEFAULT_THREADS)
        values = settings.values() | {"threads": threads}
        self._arguments = (values, nodes, self.run.run_id, data)
        # With room for twice the workers, a cluster can lose half of its GPUs.
        self._gpus = cluster.gpu_share(2 * workers, settings.accelerator)
        self._cluster, self._count = cluster, workers
        self._workers: dict[int, Worker] = {}

    def start(self, indices: Iterable[int] | None = None) -> None:
        """Start all the workers, or replace some."""
        indices = list(range(self._count) if indices is None else indices)
        for attempt in range(_START_ATTEMPTS):
            machines = self._cluster.machines("GPU" if self._gpus else "CPU")
            for index in indices:
                if index in self._workers:
                    self._workers.pop(index).close()
                machine = machines[(index + attempt) % len(machines)]
                self._workers[index] = self._new_worker(index, machine)
            try:
                for index in indices:
                    self._workers[index].connect()
                return
            except OSError as error:  # it may have landed on a machine that just died
                cause = str(error)
        raise FlRisError(f"no Ray worker would start; is fl-ris on every machine? {cause}")

    def _new_worker(self, index: int, machine: str) -> Worker:
        cluster, settings = self._cluster, self._settings
        actor = cluster.start_actor(machine, self._gpus, Caller.of(settings.ray_address))
        if cluster.private_folder and os.name == "posix":
            stall_s = settings.timeout_s + _GRACE_S
            return NearbyWorker((index, self._count), stall_s, cluster, actor, *self._arguments)
        return Worker(cluster, actor, *self._arguments)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def _deliver(self, messages: list[Message], timeout_s: float | None) -> list[Message]:
        batches: dict[int, list[Message]] = {}
        for message in messages:
            node = message.metadata.dst_node_id - FIRST_NODE_ID
            batches.setdefault(node % self._count, []).append(message)
        failures: dict[int, OSError] = {}
        for index, batch in batches.items():
            try:
                self._workers[index].send(batch, timeout_s)
            except OSError as error:
                failures[index] = error
        replies = []
        for index in batches.keys() - failures.keys():
            try:
                replies += self._workers[index].receive(_limit_s(len(batches[index]), timeout_s))
            except OSError as error:
                failures[index] = error
        for index, failure in failures.items():
            self.start([index])
            if len(batches[index]) > 1 or not isinstance(failure, TimeoutError):
                for message in batches[index]:
                    replies += self._deliver_alone(index, message, timeout_s)
        return replies

    def _deliver_alone(
        self, index: int, message: Message, timeout_s: float | None
    ) -> list[Message]:
        """A second try, one node at a time, so that only the node at fault is left out."""
        try:
            self._workers[index].send([message], timeout_s)
            return self._workers[index].receive(_limit_s(1, timeout_s))
        except OSError as error:
            self.start([index])
            crash = Error(ErrorCode.CLIENT_APP_CRASHED, "its process died")
            return [] if isinstance(error, TimeoutError) else [Message(crash, reply_to=message)]


def _limit_s(messages: int, timeout_s: float | None) -> float | None:
    """For a whole worker, whose nodes answer in turn."""
    return None if timeout_s is None else messages * timeout_s + _GRACE_S


@contextmanager
def ray_grid(settings: Settings) -> Iterator[RayGrid]:
    with ExitStack() as stack:
        cluster, data = stack.enter_context(ray_session(settings.ray_address)), None
        if Name.parse(settings.task).is_data and not (settings.ray_address or settings.client):
            from fl_ris.tasks.table import TableTask, hand_over

            data = stack.enter_context(janitor()).folder / "data.pt"
            hand_over(build("task", settings.task, TableTask), data)
        grid = stack.enter_context(closing(RayGrid(settings, cluster, data)))
        grid.start()
        yield grid
