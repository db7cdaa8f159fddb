"""Runs the points of a sweep as Ray tasks. A worker keeps its data from one run to the next."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl_ris.engines.caller import Caller
from fl_ris.engines.printing import Capture, Printed, show
from fl_ris.engines.ray_session import ray_session
from fl_ris.errors import FlRisError, InputError
from fl_ris.runs.files import write_atomically
from fl_ris.runs.folder import RunFolder
from fl_ris.settings import Settings
from fl_ris.studies.points import (
    Outcomes,
    Point,
    check_tasks,
    distinct_tasks,
    record_failure,
    run_point,
)
from fl_ris.system.machine import MAX_DEFAULT_THREADS, memory_bytes

if TYPE_CHECKING:
    from fl_ris.engines.ray_cluster import Cluster

_RUN_BYTES = 1.5e9


def _check_on_worker(tasks: list[dict[str, Any]], caller: Caller) -> str:
    caller.adopt()
    try:
        check_tasks(tasks)
    except InputError as error:
        return str(error)
    return ""


@cache
def _capture() -> Capture:
    return Capture()


def _run_on_worker(
    values: dict[str, Any], path: str | None, draws: bool, caller: Caller
) -> tuple[str, dict[str, bytes], Printed]:
    """With no `path`, the machine shares no disk with the sweep, so the files are sent back."""
    caller.adopt()
    capture = _capture()
    with tempfile.TemporaryDirectory() as scratch:
        problem = run_point(Settings(**values), RunFolder(Path(path or scratch)), draws)
        files = {file.name: file.read_bytes() for file in Path(scratch).glob("[!.]*")}
        return problem, files, capture.take()


@contextmanager
def in_parallel(points: Sequence[Point]) -> Iterator[Outcomes]:
    address = points[0].settings.ray_address
    accelerator = max(point.settings.accelerator for point in points)  # "cuda" if any asks for it
    with ray_session(address) as cluster:
        machines, free = len(cluster.machines("CPU")), cluster.free_cores()
        at_once = max(min(len(points), free, int(machines * memory_bytes() / _RUN_BYTES)), 1)
        threads = max(min(free // at_once, MAX_DEFAULT_THREADS), 1) if machines == 1 else 1
        options: dict[str, Any] = {
            "num_cpus": min(free, 1),  # where others hold every core, one run goes beside them
            "num_gpus": cluster.gpu_share(at_once, accelerator),
            "max_calls": 0,  # Ray would end a worker with a GPU after each run
            "max_retries": 1,
            "scheduling_strategy": "SPREAD",
        }
        # The workers need the data anyway, so checking there costs nothing.
        check = (_check_on_worker, options, distinct_tasks(points), Caller.of(address))
        try:
            checks = [cluster.call_function(*check) for _ in range(at_once)]
            problems = list(map(cluster.result, checks))
        except ConnectionError as error:
            raise FlRisError(f"a Ray worker failed: {error}") from None
        if any(problems):
            raise InputError(max(problems))
        with closing(_outcomes(cluster, points, options, at_once, threads)) as outcomes:
            yield outcomes


def _outcomes(
    cluster: "Cluster", points: Sequence[Point], options: dict[str, Any], at_once: int, threads: int
) -> Outcomes:
    address = points[0].settings.ray_address
    waiting, running = list(reversed(points)), dict[int, Point]()
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                point = waiting.pop()
                values = {"threads": threads} | point.settings.values()
                path = None if address else str(point.folder.path.resolve())
                arguments = (values, path, point.draws, Caller.of(address))
                running[cluster.call_function(_run_on_worker, options, *arguments)] = point
            call = cluster.first_done(list(running))
            assert call is not None
            point = running.pop(call)
            try:
                problem, files, printed = cluster.result(call)
                show(printed)
            except ConnectionError as error:
                problem, files = record_failure(point.folder, f"its worker failed: {error}"), {}
            for name in sorted(files, key="summary.json".__eq__):  # last, as it marks the end
                point.folder.path.mkdir(parents=True, exist_ok=True)
                write_atomically(point.folder.path / name, files[name])
            yield point, problem
    finally:
        for call in running:
            cluster.cancel(call)
