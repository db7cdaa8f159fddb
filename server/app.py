"""The ServerApp, for `flwr run`. The run config holds the settings, with dashes for underscores."""

from logging import INFO, WARNING
from pathlib import Path
from typing import Any

from flwr.app import Context
from flwr.common import log
from flwr.serverapp import Grid, ServerApp

from fl_ris.errors import InputError
from fl_ris.plots.curves import save_run_curves
from fl_ris.runs.files import locked
from fl_ris.runs.folder import RunFolder, default_run_folder
from fl_ris.runs.watcher import Watcher
from fl_ris.settings import Settings

from .training import Training

_WAIT_FOR_NODES_S = 300.0

app = ServerApp()


class _Logger(Watcher):
    def advanced(self, done: int, score: str = "", value: float | None = None) -> None:
        log(INFO, "Round %d%s", done, "" if value is None else f": {score} {value:.4g}")

    def warn(self, text: str) -> None:
        log(WARNING, "%s", text)


@app.main()
def main(grid: Grid, context: Context) -> None:
    """`out` names a new folder, or `resume` an earlier one. An empty value means the default."""
    values: dict[str, Any] = {
        k.replace("-", "_"): v for k, v in context.run_config.items() if v != ""
    }
    out, earlier = values.pop("out", None), values.pop("resume", None)
    if out and earlier:
        raise InputError("give out or resume, not both")
    values["engine"] = "flower"
    if earlier:
        folder = RunFolder(Path(earlier).resolve())
        settings = folder.resumed_settings(values)
        if settings.client and "client" not in values:  # the nodes read it from the run config
            raise InputError(f'give client="{settings.client}" again, beside resume')
    else:
        settings = Settings(**values)
        folder = RunFolder(Path(out or default_run_folder(settings)).resolve())
    training = Training(settings, _WAIT_FOR_NODES_S)
    log(INFO, "Writing to %s", folder.path)
    with locked(folder.path, new=not earlier):
        training.run(grid, folder, _Logger())
        save_run_curves(folder)
