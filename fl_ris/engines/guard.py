"""Runs a SuperLink or a SuperNode that admits only the processes of the run that started it.

Flower has no way to authenticate who submits a run, and a run is code that it executes. So on a
shared machine, each connection is traced to the process at its other end.

    python -m fl_ris.engines.guard flower-superlink ARGUMENTS...
"""

import asyncio
import sys
from contextlib import suppress
from importlib.metadata import entry_points
from typing import Any

import psutil
import uvicorn

from fl_ris.engines.processes import family


def is_from(owner: psutil.Process, peer: tuple[str, int], own_end: tuple[str, int]) -> bool:
    """Whether `owner` or one of its descendants holds the other end of a connection."""
    for process in reversed(family([owner])):  # the newest is the likeliest
        with suppress(psutil.Error):
            if any((c.laddr, c.raddr) == (peer, own_end) for c in process.net_connections("tcp4")):
                return True
    return False


def _guard_uvicorn(owner: psutil.Process) -> None:
    load = uvicorn.Config.load

    def load_guarded(config: Any) -> None:
        load(config)

        class Guarded(config.http_protocol_class):  # type: ignore[misc]
            def connection_made(self, transport: asyncio.Transport) -> None:
                super().connection_made(transport)
                ends = map(transport.get_extra_info, ("peername", "sockname"))
                self.is_admitted = is_from(owner, *ends)
                if not self.is_admitted:
                    transport.abort()

            def data_received(self, data: bytes) -> None:
                if self.is_admitted:
                    super().data_received(data)

        config.http_protocol_class = Guarded

    uvicorn.Config.load = load_guarded  # type: ignore[assignment, method-assign]


if __name__ == "__main__":
    _guard_uvicorn(psutil.Process(psutil.Process().ppid()))
    del sys.argv[0]
    (program,) = entry_points(group="console_scripts", name=sys.argv[0])
    sys.exit(program.load()())
