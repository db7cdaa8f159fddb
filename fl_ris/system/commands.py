"""What holds for the length of one command, such as a call of `train` or `sweep`."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar, cast

Loader = TypeVar("Loader", bound=Callable[..., Any])

_cached: list[Any] = []
_turn, _depth = threading.RLock(), 0


def data_cache(load: Loader) -> Loader:
    """Data is read once for each command, however many runs the command holds."""
    _cached.append(lru_cache(maxsize=2)(load))
    return cast(Loader, _cached[-1])


@contextmanager
def command() -> Iterator[None]:
    """Commands on several threads take turns, since torch's seed, Ray and Flower are one for the
    whole process. Each reads its data anew: in a notebook, the files may have changed."""
    global _depth
    with _turn:
        if not _depth:
            _forget_data()
        _depth += 1
        try:
            yield
        finally:
            _depth -= 1


def _forget_data() -> None:
    for load in _cached:
        load.cache_clear()


def _start_afresh() -> None:
    """A forked child has none of the threads that might hold the turn."""
    global _turn, _depth
    _turn, _depth = threading.RLock(), 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
