"""Takes a run from its checks, through its engine, to its plot."""

import time
from contextlib import ExitStack, suppress
from dataclasses import replace

from fl_ris.clients import check_client
from fl_ris.engines import open_grid
from fl_ris.errors import Diverged, FlRisError, QuorumLost
from fl_ris.runs.files import locked, write_json
from fl_ris.runs.folder import RunFolder
from fl_ris.runs.watcher import Watcher
from fl_ris.server import Training
from fl_ris.settings import Settings, plugins
from fl_ris.studies.result import Result, result_in
from fl_ris.system.machine import numeric_libraries_on_one_thread
from fl_ris.tasks.base import Task, loaded_data
from fl_ris.tasks.learner import Learner

_POLL_S = 0.5


def run_to_the_end(
    folder: RunFolder,
    settings: Settings,
    watcher: Watcher,
    new: bool,
    keeps: bool,
    engine: ExitStack,
) -> Result:
    """`engine` holds what has been started for the run, and is closed with the last round."""
    check_client(settings)
    training = Training(settings)
    with ExitStack() as stack:
        stack.enter_context(locked(folder.path, new))
        folder.check_unchanged(training.identity, settings.rounds)
        try:
            if not folder.is_finished(settings.rounds):
                training.starting_point(folder)  # refuse a damaged folder before an engine starts
                if settings.engine == "flower":
                    folder.write_settings(settings)
                    stack.close()  # the ServerApp takes the lock
                    _follow_federation(training, folder, watcher)
                else:
                    with engine, open_grid(settings) as grid:
                        training.run(grid, folder, watcher)
        except (Diverged, QuorumLost) as error:
            if not keeps:
                raise
            _draw(folder)
            advice = "; `resume` continues it" if isinstance(error, QuorumLost) else ""
            raise type(error)(f"{error}. The records are in {folder.path}{advice}") from None
        if keeps:
            _draw(folder)
    return replace(
        result_in(folder, settings, training.learner), folder=folder.path if keeps else None
    )


def check_task(settings: Settings) -> None:
    """Raise if the task, its data or the client cannot be loaded. Sizes are each run's affair."""
    with numeric_libraries_on_one_thread():
        learner = Learner(settings.replace(accelerator="cpu"))  # `check_engine` looks for the GPU
        with plugins.blame(learner.label):
            if type(learner.task).data is not Task.data:
                loaded_data(learner.task, settings.data_dir)
    check_client(settings)


def _draw(folder: RunFolder) -> None:
    from fl_ris.plots.curves import save_run_curves  # a second of imports, kept from the start

    save_run_curves(folder)


def _follow_federation(training: Training, folder: RunFolder, watcher: Watcher) -> None:
    from fl_ris.engines.federation import federated_run

    settings = training.settings
    watcher.started("Starting a SuperLink and its SuperNodes on loopback", 0, settings.rounds)
    try:
        with federated_run(settings, folder.path) as (federation, submitted):
            while submitted.poll() is None:
                time.sleep(_POLL_S)
                with suppress(OSError):
                    watcher.advanced(max(folder.logs[0].read_bytes().count(b"\n") - 1, 0))
            tail = federation.log_tail()
    except KeyboardInterrupt:
        if folder.summary().get("status") == "running":
            write_json(folder.summary_file, {"status": "interrupted"})
        raise
    summary = folder.summary()
    if not folder.is_finished(settings.rounds):
        kind = {"diverged": Diverged, "stopped": QuorumLost}.get(
            summary.get("status", ""), FlRisError
        )
        raise kind(summary.get("message") or f"the Flower run failed: {tail}")
