"""The engine `flower`: a real SuperLink and SuperNodes on loopback, for the length of one run."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import tomli_w

from fl_ris.engines.privacy import SWITCHES
from fl_ris.engines.processes import Janitor, janitor
from fl_ris.errors import FlRisError
from fl_ris.messages.protocol import run_config
from fl_ris.settings import Settings
from fl_ris.system.machine import require_memory

HOST = "127.0.0.1"
_GUARDED = (sys.executable, "-m", "fl_ris.engines.guard")
_START_S = 60.0
_NODE_BYTES = 800e6
_APP = """import fl_ris.clients.app, fl_ris.server.app
client = fl_ris.clients.app.app
server = fl_ris.server.app.app
"""


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


class Federation:
    """Flower's own programs, with a private FLWR_HOME and their output in `log`."""

    def __init__(self, cleaner: Janitor) -> None:
        self._cleaner, home = cleaner, cleaner.folder
        self.home, self.log, self.port = home, home / "flower.log", free_port()
        importable = [str(Path(__file__).parents[2]), *filter(None, sys.path), str(Path.cwd())]
        self.environment = (
            os.environ
            | SWITCHES
            | {
                "FLWR_HOME": str(home),
                "PATH": os.pathsep.join(
                    [sysconfig.get_path("scripts"), os.environ.get("PATH", "")]
                ),
                "PYTHONPATH": os.pathsep.join(importable),
                "PYTHONUNBUFFERED": "1",
                "NO_PROXY": HOST,
                "no_proxy": HOST,
            }
        )

    def spawn(self, *command: Any) -> psutil.Popen:
        with self.log.open("ab") as log:
            process = psutil.Popen(
                list(map(str, command)),
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._cleaner.watch([process])
        return process

    def start_link(self, *security: Any, connection: dict[str, Any] | None = None) -> None:
        """`security` and `connection` take the place of `--insecure`."""
        entry = {"address": f"{HOST}:{self.port}", **(connection or {"insecure": True})}
        (self.home / "config.toml").write_text(tomli_w.dumps({"superlink": {"loopback": entry}}))
        link = self.spawn(
            *(*_GUARDED, "flower-superlink", "--host", HOST, "--port", self.port),
            *("--disable-runtime-dependency-installation", *(security or ["--insecure"])),
        )
        deadline = time.monotonic() + _START_S
        while link.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, self.port)) == 0:
                    return
            time.sleep(0.1)
        raise FlRisError(f"the SuperLink did not start:\n{self.log_tail()}")

    def start_node(self, config: str, *security: Any) -> psutil.Popen:
        return self.spawn(
            *(*_GUARDED, "flower-supernode", "--superlink", f"{HOST}:{self.port}"),
            *("--node-config", config),
            *("--host", HOST, "--port", free_port(), *(security or ["--insecure"])),
        )

    def submit(self, app: Path, *arguments: str) -> psutil.Popen:
        """The process ends when the run does."""
        return self.spawn("flwr", "run", app, "loopback", "--stream", *arguments)

    def log_tail(self) -> str:
        lines = self.log.read_text(encoding="utf-8", errors="replace").splitlines()
        own = [line.partition(": ")[2] for line in lines if line.startswith("fl_ris.errors.")]
        return own[-1] if own else "\n".join(lines[-20:])


@contextmanager
def federation() -> Iterator[Federation]:
    with janitor() as cleaner:
        yield Federation(cleaner)


@contextmanager
def federated_run(settings: Settings, folder: Path) -> Iterator[tuple[Federation, psutil.Popen]]:
    """Submit the run whose config.toml is in `folder`. The ServerApp writes the rest."""
    nodes = settings.node_count(usual=2)
    require_memory(nodes * _NODE_BYTES, f"{nodes} SuperNodes")
    with federation() as running:
        app = running.home / "app"
        app.mkdir()
        (app / "fl_ris_run.py").write_text(_APP)
        flower = {
            "publisher": "fl-ris",
            "components": {"serverapp": "fl_ris_run:server", "clientapp": "fl_ris_run:client"},
            "config": run_config(settings) | {"resume": str(folder.resolve())},
        }
        project = {
            "project": {"name": "fl-ris-run", "version": "1.0.0"},
            "tool": {"flwr": {"app": flower}},
        }
        (app / "pyproject.toml").write_text(tomli_w.dumps(project), encoding="utf-8")
        running.start_link()
        for node in range(nodes):
            running.start_node(f"partition-id={node} num-partitions={nodes}")
        try:
            yield running, running.submit(app)
        finally:  # it holds what the clients have printed
            shutil.copyfile(running.log, folder / running.log.name)
