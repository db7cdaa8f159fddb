"""A finished run, as Python gets it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from fl_ris.runs.folder import RunFolder
from fl_ris.settings import Settings, plugins
from fl_ris.system.machine import numeric_libraries_on_one_thread
from fl_ris.tasks.base import Task
from fl_ris.tasks.learner import Learner

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Result:
    """A finished run."""

    settings: Settings  # with every default filled in
    metrics: "pd.DataFrame"  # metrics.csv: a row for each round
    summary: dict[str, Any]  # summary.json: the final scores, totals, notes and timing
    device_shares: "pd.Series[float]"  # devices.csv: the share of the rounds in which each sent
    model: torch.nn.Module  # on the CPU, in eval mode
    folder: Path | None  # None unless `out` was given
    task: Task  # whose model it is

    def predict(self, inputs: Any) -> Any:
        """The model on raw inputs, prepared as in training, such as on pixels from 0 to 255.

        It gives the model's outputs. For a data file it gives the labels, from rows like those of
        its array x, or from a DataFrame with its table's columns.
        """
        with torch.no_grad(), plugins.blame("cannot predict"):
            return self.task.predicted(self.model, inputs)

    def __repr__(self) -> str:
        score = self.summary["score"]
        return f"<Result of {self.summary['rounds']} rounds: {score} {self.summary[score]}>"


def result_in(folder: RunFolder, settings: Settings, learner: Learner) -> Result:
    model = learner.model.cpu().eval()
    with numeric_libraries_on_one_thread(), plugins.blame(f"{folder.model} does not fit the task"):
        model.load_state_dict(torch.load(folder.model, weights_only=True))
    records = folder.metrics(), folder.summary(), folder.device_shares()
    return Result(settings, *records, model, folder.path, learner.task)
