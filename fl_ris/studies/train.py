"""One training run. Ray is set going before torch and Flower are imported, since all take time."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl_ris.engines import check_engine, head_start
from fl_ris.runs.files import check_unused
from fl_ris.runs.folder import RunFolder
from fl_ris.runs.watcher import Watcher
from fl_ris.settings import Settings
from fl_ris.settings.groups import GROUPS, lists_settings
from fl_ris.settings.settings import merged
from fl_ris.system.commands import command
from fl_ris.system.interrupts import interruptible
from fl_ris.system.machine import collector_paused

if TYPE_CHECKING:
    from fl_ris.studies.result import Result


@lists_settings(*GROUPS)
@command()
def train(
    settings: Settings | None = None,
    /,
    *,
    out: str | Path | None = None,
    watcher: Watcher | None = None,
    **values: Any,
) -> "Result":
    """Train with `settings`, or settings by name, or both. Without `out`, nothing stays on disk."""
    settings = Settings(**merged(settings, values))
    with ExitStack() as stack:
        path = Path(out or stack.enter_context(tempfile.TemporaryDirectory()))
        check_unused(path)
        return run_in(RunFolder(path), settings, watcher or Watcher(), new=True, keeps=bool(out))


def run_in(
    folder: RunFolder, settings: Settings, watcher: Watcher, new: bool, keeps: bool = True
) -> "Result":
    """Start or continue a run."""
    check_engine(settings)
    with interruptible(), ExitStack() as engine:
        if new or not folder.is_finished(settings.rounds):
            engine.enter_context(head_start(settings))
        with collector_paused():
            from fl_ris.studies.running import run_to_the_end

        return run_to_the_end(folder, settings, watcher, new, keeps, engine)
