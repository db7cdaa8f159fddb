"""Starts a private Ray instance or joins a cluster, with the driver in a process of its own.

A process that has been Ray's driver keeps sockets, hooks and settings of Ray's for good. So the
caller never becomes one, unless it has started Ray itself.
"""

import os
import pickle
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import psutil

from fl_ris.engines.caller import Caller
from fl_ris.engines.privacy import ray_environment
from fl_ris.engines.processes import Janitor, family, janitor, kill
from fl_ris.errors import FlRisError, InputError, describe
from fl_ris.system.interrupts import uninterrupted
from fl_ris.system.machine import cores

if TYPE_CHECKING:
    from fl_ris.engines.ray_cluster import Cluster

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # workers see the GPUs, and Ray does not warn
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or under `uv run` it builds a new environment
}
_open: list["_Driver"] = []


def callers_ray_is_up() -> bool:
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized())


@contextmanager
def ray_session(address: str | None) -> Iterator["Cluster"]:
    """A Ray that the caller has started, or a session that is open, is used and left running."""
    if not _open and callers_ray_is_up():
        from fl_ris.engines.ray_cluster import Cluster

        yield Cluster()
    else:
        with ray_starting(address, spare_actors=0):
            _open[0].wait_for_ray()
            yield cast("Cluster", _open[0])


@contextmanager
def ray_starting(address: str | None, spare_actors: int) -> Iterator[None]:
    """Ray starts while the caller goes on. A `ray_session` within this takes it over."""
    if _open or callers_ray_is_up():
        yield
        return
    with janitor() as cleaner:
        driver = _Driver(cleaner, address, spare_actors)
        try:
            cleaner.watch([driver.process])
            _open.append(driver)
            yield
        finally:
            with uninterrupted():
                _open.clear()
                driver.close()


def _private_instance(cleaner: Janitor) -> tuple[dict[str, str], dict[str, Any]]:
    """Its environment, and its options for `ray.init`."""
    variables = ray_environment(cleaner.folder) | {
        # Without a secret, any user of the machine could join and run code as us.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_worker_niceness": "0",  # at Ray's 15, workers starve on a busy machine
    }
    return variables, {
        "address": "local",
        "num_cpus": cores(),
        "include_dashboard": False,
        # Ray opens its folder to all users, so that lies within one that is closed.
        "_temp_dir": str(cleaner.short_path / "ray"),
    }


class _Driver:
    """Stands for a `Cluster` in another process, whose methods it calls through pipes."""

    def __init__(self, cleaner: Janitor, address: str | None, spare_actors: int) -> None:
        variables, options = ({}, {"address": address}) if address else _private_instance(cleaner)
        importable = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, importable))
        self.private_folder = None if address else cleaner.short_path
        self._address, self._log = address, cleaner.folder / "driver.log"
        with self._log.open("wb") as file:
            self.process = psutil.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as driver; driver.serve()"],
                env=os.environ | _ENVIRONMENT | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
                start_new_session=True,  # Ctrl-C is the caller's to handle
            )
        self._is_starting, self._is_waiting = True, False
        self._ask("connect", options, spare_actors, Caller.of(address))

    def wait_for_ray(self) -> None:
        if not self._is_starting:
            return
        self._is_starting, address = False, self._address
        try:
            if address not in (None, "auto"):  # Ray itself would retry a wrong one for minutes
                host, _, port = str(address).rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
            self._answer()
        except (OSError, ValueError, OverflowError) as error:
            if address is None:
                raise FlRisError(f"Ray did not start ({error}); try --engine local") from None
            raise InputError(
                f"no Ray cluster answers at ray_address = {address!r} ({describe(error)}); "
                "expected HOST:PORT of the head, or auto"
            ) from None

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: Any) -> Any:
        """After an interruption, only the tidying up goes on, and `close` does it all."""
        if self._is_waiting:
            return None
        self._ask(method, *arguments)
        return self._answer()

    def _ask(self, method: str, *arguments: Any) -> None:
        self._is_waiting = True
        with suppress(OSError):  # `_answer` says why
            pickle.dump((method, arguments), self.process.stdin)
            self.process.stdin.flush()

    def _answer(self) -> Any:
        try:
            answer = pickle.load(self.process.stdout)
        except (EOFError, OSError):
            last_words = self._log.read_text(encoding="utf-8", errors="replace").splitlines()[-1:]
            raise FlRisError(" ".join(["Ray's driver has ended.", *last_words])) from None
        self._is_waiting = False
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        kill(family([self.process]))
        with suppress(OSError):
            self.process.stdin.close()
        self.process.stdout.close()
        self.process.wait()


def serve() -> None:
    """The driver's side of `_Driver`."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    from fl_ris.engines.ray_cluster import Cluster

    cluster = Cluster()
    with suppress(EOFError):
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            try:
                answer = getattr(cluster, method)(*arguments)
            except (FlRisError, TimeoutError) as error:
                answer = error
            except Exception as error:  # Ray's own kinds would import Ray in the caller
                answer = ConnectionError(" ".join(str(error).split()))
            pickle.dump(answer, answers)
            answers.flush()
