"""Ends the processes that an engine started, even if this process is killed.

Run as a script, this file is the janitor: it reads process ids until its input closes.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

_MAX_PATH_BYTES = 32  # Ray adds up to 70, and a socket's path may have 103


def family(roots: Iterable[psutil.Process]) -> list[psutil.Process]:
    members = []
    for root in roots:
        with suppress(psutil.Error):
            members += [root, *root.children(recursive=True)]
    return members


def kill(processes: list[psutil.Process]) -> None:
    """psutil checks each process's start time, so an id that was reused is safe."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 1
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.005)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@dataclass(frozen=True)
class Janitor:
    folder: Path  # scratch space under TMPDIR, closed to other users
    short_path: Path  # to the same folder, for Unix sockets, whose paths are limited
    _pipe: IO[str]

    def watch(self, processes: Iterable[psutil.Process]) -> None:
        print(*(process.pid for process in family(processes)), file=self._pipe, flush=True)


@contextmanager
def janitor() -> Iterator[Janitor]:
    """At the end, kills the watched processes and their descendants, and removes the folder."""
    folders = [Path(tempfile.mkdtemp(prefix="fl-ris-"))]
    short_path = folders[0]
    if os.name == "posix" and len(bytes(short_path)) > _MAX_PATH_BYTES:
        folders.append(Path(tempfile.mkdtemp(prefix="fl-ris-", dir="/tmp")))
        short_path = folders[1] / "link"
        short_path.symlink_to(folders[0])
    command = [sys.executable, "-P", __file__, *map(str, folders)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True)
    assert process.stdin
    try:
        yield Janitor(folders[0], short_path, process.stdin)
    finally:
        process.communicate()


if __name__ == "__main__":
    watched = []
    for line in sys.stdin:
        for pid in line.split():
            with suppress(psutil.Error):
                watched.append(psutil.Process(int(pid)))
    kill(family(watched))
    for folder in sys.argv[1:]:
        shutil.rmtree(folder, ignore_errors=True)
