"""What a Ray worker prints, gathered so that the process that started it can show it."""

import os
import re
import sys
import tempfile
from typing import Any

Printed = tuple[str, str]  # on standard output, and on standard error
_RAYS_MARKS = re.compile(r":(?:task_name|actor_name|job_id):.*\n")  # meant for its log monitor


class Capture:
    """From its making on, holds all that this process prints, from Python or from C."""

    def __init__(self) -> None:
        self._files = [tempfile.TemporaryFile(buffering=0) for _ in range(2)]  # noqa: SIM115
        for descriptor, file in enumerate(self._files, 1):
            os.dup2(file.fileno(), descriptor)
        stdout: Any = sys.stdout
        stdout.reconfigure(encoding="utf-8", errors="replace")  # so that no print can fail a client

    def take(self) -> Printed:
        """What is new since the last call."""
        sys.stdout.flush()
        sys.stderr.flush()
        texts = ["", ""]
        for index, file in enumerate(self._files):
            if file.tell():
                file.seek(0)
                texts[index] = _RAYS_MARKS.sub("", file.read().decode(errors="replace"))
                file.seek(0)
                file.truncate()
        return texts[0], texts[1]


def show(printed: Printed) -> None:
    for text, stream in zip(printed, (sys.stdout, sys.stderr), strict=True):
        if text:
            print(text, end="", file=stream, flush=True)
