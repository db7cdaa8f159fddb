"""Results from their folder, without running anything."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from fl_ris.errors import InputError
from fl_ris.runs.folder import RunFolder
from fl_ris.runs.identity import identity_of
from fl_ris.runs.kinds import kind_of
from fl_ris.runs.sweep_folder import SweepFolder
from fl_ris.studies.plan import Plan, saved_plan
from fl_ris.studies.reports.runs import read_folders
from fl_ris.system.commands import command

if TYPE_CHECKING:
    from fl_ris.studies.result import Result

_TABLES = {"mse": "mse.csv", "reproduction": "claims.csv"}


@command()
def load(folder: str | Path, /) -> "Result | Plan | pd.DataFrame":
    """What `train`, `sweep`, `mse`, `plan` or `reproduce` returned when it wrote this folder.

    A run needs the code of its task, as it was, to build the model.
    """
    path, kind = Path(folder), kind_of(Path(folder))
    if kind == "run":
        return _run(RunFolder(path))
    if kind == "plan":
        return saved_plan(path)
    if kind == "sweep":
        read_folders([path])  # refuses one that was edited
        return SweepFolder.read(path).results()
    if kind is None or not (path / _TABLES[kind]).exists():
        raise InputError(f"{path} holds no results")
    return pd.read_csv(path / _TABLES[kind])


def _run(folder: RunFolder) -> "Result":
    from fl_ris.studies.result import result_in
    from fl_ris.tasks.learner import Learner

    summary = folder.summary()
    if summary.get("status") != "finished":
        has_diverged = summary.get("status") == "diverged"
        state = "has diverged" if has_diverged else "has not finished; `resume` continues it"
        raise InputError(f"the run in {folder.path} {state}")
    settings = folder.settings().replace(rounds=summary["rounds"])
    now = identity_of(settings, with_data=False)
    of_task = {key: value for key, value in now.contents.items() if key.startswith("task:")}
    folder.check_unchanged(type(now)(now.settings, of_task))
    return result_in(folder, settings, Learner(settings.replace(accelerator="cpu")))
