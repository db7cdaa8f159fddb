"""Flower Grids that deliver messages at once: `local` in this process, `ray` on Ray actors."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib.util import find_spec
from typing import TYPE_CHECKING

from fl_ris.engines.ray_session import callers_ray_is_up, ray_starting
from fl_ris.engines.sizing import nodes_and_workers
from fl_ris.errors import InputError
from fl_ris.settings import Settings
from fl_ris.system.commands import command
from fl_ris.system.machine import cores, numeric_libraries_on_one_thread, reusing_freed_memory

if TYPE_CHECKING:
    from fl_ris.engines.grid import DirectGrid

__all__ = ["check_engine", "head_start", "open_grid"]


def check_engine(settings: Settings) -> None:
    """Refuse, before anything starts, what this machine cannot run."""
    if settings.engine == "ray" and find_spec("ray") is None:
        raise InputError(
            "the engine ray needs Ray, which is not installed (Flower leaves it out on Windows "
            "from Python 3.13 on); the engine local gives the same results: --engine local"
        )
    joins = settings.engine == "ray" and (settings.ray_address or callers_ray_is_up())
    if settings.accelerator == "cuda" and not joins:
        import torch

        if not torch.cuda.is_available():
            raise InputError("accelerator = 'cuda', but torch finds no CUDA device")


def head_start(settings: Settings) -> AbstractContextManager[None]:
    """Our own Ray and its workers start while the caller imports torch and checks the task."""
    if settings.engine != "ray" or settings.ray_address or callers_ray_is_up():
        return nullcontext()
    _, workers = nodes_and_workers(settings, machines=1, cores=cores())
    return ray_starting(None, spare_actors=workers if settings.accelerator == "cpu" else 0)


@contextmanager
def open_grid(settings: Settings) -> Iterator["DirectGrid"]:
    """The Grid of `settings.engine`. Any Flower Strategy can run on it."""
    from fl_ris.clients import check_client
    from fl_ris.messages.flower_internals import as_server_of

    if settings.engine == "flower":
        raise InputError("the engine flower has its Grid in the SuperLink's process")
    with command(), ExitStack() as stack:
        check_engine(settings)
        check_client(settings)
        if settings.engine == "local":
            from fl_ris.engines.local import LocalGrid

            grid: DirectGrid = LocalGrid(settings)
        else:
            from fl_ris.engines.ray_grid import ray_grid

            grid = stack.enter_context(ray_grid(settings))
        with (
            as_server_of(grid.run.run_id),
            numeric_libraries_on_one_thread(),
            reusing_freed_memory(),
        ):
            yield grid
