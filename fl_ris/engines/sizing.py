"""How many Ray workers a run takes."""

from fl_ris.settings import Settings
from fl_ris.system.machine import MAX_DEFAULT_THREADS, require_memory

_DEFAULT_WORKERS_PER_MACHINE = 2  # each costs the server time in every round; threads do not
_WORKER_BYTES = 600e6


def nodes_and_workers(settings: Settings, machines: int, cores: int) -> tuple[int, int]:
    workers = min(_DEFAULT_WORKERS_PER_MACHINE * machines, cores, settings.devices)
    nodes = settings.node_count(usual=workers)
    if settings.nodes or settings.client:
        workers = min(nodes, cores, MAX_DEFAULT_THREADS * machines)
    if not settings.ray_address:
        require_memory(workers * _WORKER_BYTES, f"{workers} Ray workers")
    return nodes, workers
