"""Continues whatever a folder holds."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl_ris.runs.folder import RunFolder
from fl_ris.runs.kinds import kind_of
from fl_ris.runs.watcher import Watcher
from fl_ris.system.commands import command

if TYPE_CHECKING:
    import pandas as pd

    from fl_ris.studies.plan import Plan
    from fl_ris.studies.result import Result


@command()
def resume(
    folder: str | Path, /, *, watcher: Watcher | None = None, **changes: Any
) -> "Result | Plan | pd.DataFrame":
    """Continue whatever a folder holds, and return what its own function would.

    `changes` may set `rounds`, or how the work is done, such as `engine`. For a sweep, longer lists
    add points.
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
        from fl_ris.studies.mse import resume_mse

        return resume_mse(path, changes, watcher)
    if kind == "plan":
        from fl_ris.studies.plan import resume_plan

        return resume_plan(path, changes, watcher)
    run = RunFolder(path)
    settings = run.resumed_settings(changes)
    from fl_ris.studies.train import run_in

    return run_in(run, settings, watcher, new=False)
