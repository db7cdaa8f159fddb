"""Continues whatever a folder holds."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl_ris.errors import InputError
from fl_ris.runs.folder import RunFolder
from fl_ris.runs.kinds import kind_of
from fl_ris.runs.watcher import Watcher
from fl_ris.system.commands import command

if TYPE_CHECKING:
    import pandas as pd

    from fl_ris.studies.train import Result


@command()
def resume(
    folder: str | Path, /, *, watcher: Watcher | None = None, **changes: Any
) -> "Result | pd.DataFrame":
    """Continue a run, a sweep or a reproduction, and return what its own function would.

    `changes` may raise `rounds`, or change how the work is done, such as `engine`.
    """
    path, watcher = Path(folder), watcher or Watcher()
    kind = kind_of(path)
    if kind == "reproduction":
        from fl_ris.studies.reproduce import resume_reproduction

        return resume_reproduction(path, changes, watcher)
    if kind == "sweep":
        from fl_ris.studies.sweep import resume_sweep

        return resume_sweep(path, changes, watcher)
    if kind == "mse":
        raise InputError(f"{path} holds a finished mse; there is nothing to resume")
    run = RunFolder(path)
    settings = run.resumed_settings(changes)
    from fl_ris.studies.train import run_in

    return run_in(run, settings, watcher, new=False)
