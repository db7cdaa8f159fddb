"""The Ray actor that hosts nodes. Ray's driver imports it too, so torch and Flower come late."""

import os
import secrets
import socket
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl_ris.engines.caller import Caller
from fl_ris.engines.printing import Capture
from fl_ris.errors import InputError
from fl_ris.settings.plugins import build
from fl_ris.system.machine import numeric_libraries_on_one_thread, reusing_freed_memory

if TYPE_CHECKING:
    from fl_ris.engines.wire import Connection

_TOKEN_BYTES = 32


class Actor:
    def listen(
        self,
        address: str,
        values: dict[str, Any],
        nodes: int,
        run_id: int,
        caller: Caller,
        data: Path | None,
    ) -> Any:
        """A port and the token that opens it, or what is wrong with the settings here."""
        caller.adopt()
        self._run_id, self._capture = run_id, Capture()
        from fl_ris.engines.host import Host
        from fl_ris.settings import Settings

        if data and data.exists():  # a user's Ray may have other machines
            from fl_ris.tasks.table import TableTask, take_over

            take_over(build("task", values["task"], TableTask), data)
        try:
            self._host = Host(Settings(**values), nodes, run_id)
        except InputError as error:
            return str(error)
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._listener = socket.create_server((address, 0), family=family)
        self._token = secrets.token_bytes(_TOKEN_BYTES)
        return self._listener.getsockname()[1], self._token

    def serve(self) -> None:
        from fl_ris.messages.flower_internals import as_server_of

        connection = self._accept()
        # Else a worker that wakes takes the server's core before that has written to the others.
        with suppress(AttributeError, OSError):  # only Linux has it, and a sandbox may refuse it
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        with (
            as_server_of(self._run_id),
            numeric_libraries_on_one_thread(),
            reusing_freed_memory(),
            suppress(ConnectionError),
        ):
            while True:
                messages, timeout_s = connection.receive()
                connection.send(self._host.answer_all(messages, timeout_s), self._capture.take())

    def _accept(self) -> "Connection":
        """Only the holder of the token gets in, and then the port closes."""
        from fl_ris.engines.wire import Connection

        with self._listener:
            while True:
                connection = Connection(self._listener.accept()[0])
                connection.socket.settimeout(5)
                with suppress(OSError):
                    if secrets.compare_digest(connection.read(_TOKEN_BYTES), self._token):
                        connection.socket.settimeout(None)
                        return connection
                connection.close()
