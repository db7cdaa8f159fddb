"""Every call to Ray. It runs in Ray's driver, which is mostly a process of its own."""

import itertools
import logging
import math
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import ray
from ray._private.node import Node
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fl_ris.engines.actor import Actor
from fl_ris.engines.caller import Caller
from fl_ris.errors import InputError

# The autoscaler, the gatherer of logs and the dashboard's head. `ray.init` has no switch for them,
# and they take a second of a short run.
_NEEDLESS_HELPERS = ("monitor", "log_monitor", "api_server")


class Cluster:
    """Actors and calls go by number, since Ray's handles cannot leave the driver.

    What has failed on a worker raises ConnectionError, with the last line of Ray's traceback.
    """

    private_folder: Path | None = None  # only a Ray of our own has one, and it is on this machine

    def __init__(self) -> None:
        self._spares: list[Any] = []
        self._numbers = itertools.count()
        self._actors: dict[int, Any] = {}
        self._calls: dict[int, Any] = {}

    def connect(self, options: dict[str, Any], spares: int, caller: Caller) -> None:
        """Spare actors import their libraries at once, while the caller imports its own."""
        for helper in _NEEDLESS_HELPERS:
            setattr(Node, f"start_{helper}", lambda *_, **__: None)
        ray.init(logging_level=logging.CRITICAL, log_to_driver=False, **options)
        self._spares = [_actor(self.machines("CPU")[0], 0, caller) for _ in range(spares)]

    def machines(self, resource: str) -> list[str]:
        """The id of each live Ray node that has a resource, or of all if none has."""
        live = [node for node in ray.nodes() if node["Alive"]]
        chosen = [node for node in live if node["Resources"].get(resource)] or live
        return sorted(node["NodeID"] for node in chosen)

    def cores(self) -> int:
        return max(int(ray.cluster_resources().get("CPU", 0)), 1)

    def free_cores(self) -> int:
        return int(ray.available_resources().get("CPU", 0))

    def gpu_share(self, workers: int, accelerator: str) -> float:
        """What each of so many workers asks for, to be placed where it sees a GPU."""
        if accelerator != "cuda":
            return 0
        if not (gpus := ray.cluster_resources().get("GPU", 0)):
            raise InputError("accelerator = 'cuda', but no machine of this Ray has a GPU")
        return 1 / math.ceil(workers / gpus)

    def start_actor(self, machine: str, gpus: float, caller: Caller) -> int:
        number = next(self._numbers)
        self._actors[number] = self._spares.pop() if self._spares else _actor(machine, gpus, caller)
        return number

    def kill_actor(self, actor: int) -> None:
        ray.kill(self._actors.pop(actor))

    def call_actor(self, actor: int, method: str, *arguments: Any) -> int:
        call = getattr(self._actors[actor], method).remote(*arguments)
        self._calls[number := next(self._numbers)] = call
        return number

    def call_function(
        self, function: Callable[..., Any], options: dict[str, Any], *arguments: Any
    ) -> int:
        call = ray.remote(**options)(function).remote(*arguments)
        self._calls[number := next(self._numbers)] = call
        return number

    def first_done(self, calls: Collection[int], timeout_s: float | None = None) -> int | None:
        numbers = {self._calls[number]: number for number in calls}
        done, _ = ray.wait(list(numbers), timeout=timeout_s)
        return numbers[done[0]] if done else None

    def result(self, call: int, timeout_s: float | None = None) -> Any:
        try:
            return ray.get(self._calls.pop(call), timeout=timeout_s)
        except GetTimeoutError:
            raise TimeoutError from None
        except RayError as error:
            lines = (str(error).strip() or type(error).__name__).splitlines()
            raise ConnectionError(lines[-1]) from None

    def cancel(self, call: int) -> None:
        ray.cancel(self._calls.pop(call), force=True)


def _actor(machine: str, gpus: float, caller: Caller) -> Any:
    """It takes no core, so that a cluster that has lost a machine still has room for it."""
    # Ray heeds only a hard affinity for an actor that asks for no resources.
    pinned = NodeAffinitySchedulingStrategy(machine, soft=False)
    placed = ray.remote(Actor).options(num_cpus=0, num_gpus=gpus, scheduling_strategy=pinned)
    return placed.remote(caller)
