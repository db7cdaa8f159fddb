"""The points of a sweep, and running them in turn in this process."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fl_ris.errors import Diverged, describe
from fl_ris.runs.files import write_json
from fl_ris.runs.folder import RunFolder
from fl_ris.runs.watcher import Watcher
from fl_ris.settings import Settings


@dataclass(frozen=True)
class Point:
    name: str
    settings: Settings
    folder: RunFolder
    draws: bool  # its own curves.png


Outcomes = Generator[tuple[Point, str], None, None]  # each point as it ends, with what went wrong


def distinct_tasks(points: Sequence[Point]) -> list[dict[str, Any]]:
    distinct = {(p.settings.task, p.settings.client): p.settings for p in reversed(points)}
    return [settings.values() for settings in distinct.values()]


def check_tasks(tasks: list[dict[str, Any]]) -> None:
    """Load each task and client once, so that missing data is refused before any run starts."""
    for values in tasks:
        from fl_ris.studies.running import check_task

        check_task(Settings(**values))


def run_point(settings: Settings, folder: RunFolder, draws: bool) -> str:
    from fl_ris.studies.train import run_in

    try:
        run_in(folder, settings.replace(engine="local", ray_address=None), Watcher(), False, draws)
    except Diverged as error:
        return str(error)
    except Exception as error:
        return record_failure(folder, describe(error))
    return ""


def record_failure(folder: RunFolder, problem: str) -> str:
    if folder.summary().get("status") in (None, "running", "failed"):
        folder.path.mkdir(parents=True, exist_ok=True)
        write_json(
            folder.summary_file, {**folder.summary(), "status": "failed", "message": problem}
        )
    return problem


@contextmanager
def in_turn(points: Sequence[Point]) -> Iterator[Outcomes]:
    check_tasks(distinct_tasks(points))
    yield ((point, run_point(point.settings, point.folder, point.draws)) for point in points)
