"""The Ray actor that hosts nodes. Ray's driver imports it too, so torch and Flower come late."""

import gc
import importlib
import os
from contextlib import ExitStack, suppress
from multiprocessing.connection import Listener
from pathlib import Path
from typing import Any

from fl_ris.engines import short_cut
from fl_ris.engines.caller import Caller
from fl_ris.engines.printing import Capture
from fl_ris.errors import InputError
from fl_ris.settings import Settings
from fl_ris.settings.plugins import build
from fl_ris.system.machine import (
    collector_paused,
    numeric_libraries_on_one_thread,
    return_if_large,
    reusing_freed_memory,
)


class Actor:
    def __init__(self, caller: Caller) -> None:
        caller.adopt()
        self._capture, self._for_life = Capture(), ExitStack()
        with collector_paused():
            importlib.import_module("fl_ris.engines.host")
            gc.freeze()

    def start(self, values: dict[str, Any], nodes: int, run_id: int, data: Path | None) -> str:
        """Gives what is wrong with the settings here, if anything."""
        from fl_ris.engines.host import Host
        from fl_ris.messages.flower_internals import as_server_of

        if data and data.exists():  # a user's Ray may have other machines
            from fl_ris.tasks.table import TableTask, take_over

            take_over(build("task", values["task"], TableTask), data)
        try:
            self._host = Host(Settings(**values), nodes, run_id)
        except InputError as error:
            return str(error)
        self._for_life.enter_context(as_server_of(run_id))
        self._for_life.enter_context(numeric_libraries_on_one_thread())
        self._for_life.enter_context(reusing_freed_memory())
        return ""

    def answer(self, request: list[bytes]) -> list[bytes]:
        from fl_ris.engines import wire

        messages, timeout_s = wire.decode(request)
        parts = wire.encode(self._host.answer_all(messages, timeout_s), self._capture.take())
        return_if_large(sum(map(len, parts)))
        return parts

    def listen(self, path: str) -> None:
        self._listener = Listener(path)

    def serve(self, worker: int, workers: int) -> None:
        """Answer over the short cut until the server leaves."""
        with self._listener:
            connection = self._listener.accept()
        short_cut.tune(connection)
        _settle_on_own_cores(worker, workers)
        with suppress(ConnectionError):
            while True:
                parts = self.answer(short_cut.receive(connection))
                short_cut.send(connection, parts)
                sent_bytes = sum(map(len, parts))
                del parts
                return_if_large(sent_bytes)


def _settle_on_own_cores(worker: int, workers: int) -> None:
    """Else workers that wake together often queue on one core, or take the server's before it has
    written to the others."""
    with suppress(AttributeError, OSError):  # only Linux has these, and a sandbox may refuse them
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        usable = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, usable[worker::workers])
