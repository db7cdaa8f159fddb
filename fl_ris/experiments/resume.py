"""Continues whatever a folder holds."""

from pathlib import Path
from typing import Any

from fl_ris.commands import command
from fl_ris.errors import InputError
from fl_ris.runs.folder import RunFolder
from fl_ris.runs.watcher import Watcher


@command()
def resume(folder: str | Path, /, *, watcher: Watcher | None = None, **changes: Any) -> Any:
    """Continue a run, a sweep or a reproduction, and return what its own function would.

    `changes` may raise `rounds`, or change how the work is done, such as `engine`.
    """
    path, watcher = Path(folder), watcher or Watcher()
    if (path / "reproduce.json").exists():
        from fl_ris.experiments.reproduce import resume_reproduction

        return resume_reproduction(path, changes, watcher)
    if (path / "sweep.json").exists():
        from fl_ris.experiments.sweep import resume_sweep

        return resume_sweep(path, changes, watcher)
    if (path / "mse.csv").exists():
        raise InputError(f"{path} holds a finished mse; there is nothing to resume")
    run = RunFolder(path)
    settings = run.resumed_settings(changes)
    from fl_ris.experiments.train import run_in

    return run_in(run, settings, watcher, new=False)
