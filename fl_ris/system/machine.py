"""The cores and the memory of this machine, and how work is spread over them."""

import ctypes
import gc
import math
import os
import platform
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

from fl_ris.errors import InputError
from fl_ris.system import cgroups

Item = TypeVar("Item")
Output = TypeVar("Output")

MAX_DEFAULT_THREADS = 8  # beyond this, threads mostly wait for the interpreter lock

_LARGE_BYTES = 2**28

_is_reusing = False


def cores() -> int:
    """The cores that this process may use, within a container's or a batch job's quota."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(usable or 1, cgroups.cores()))


def default_threads() -> int:
    return min(cores(), MAX_DEFAULT_THREADS)


def memory_bytes() -> float:
    import psutil

    return min(psutil.virtual_memory().total, cgroups.memory_bytes())


def require_memory(needed_bytes: float, what: str) -> None:
    if needed_bytes > memory_bytes():
        raise InputError(
            f"{what} would need about {needed_bytes / 1e9:,.1f} GB of memory; "
            f"this process may use {memory_bytes() / 1e9:,.1f} GB"
        )


def heed_thread_limit() -> None:
    """On a new thread, torch's libraries take all cores until torch is asked for its limit."""
    if torch := sys.modules.get("torch"):
        torch.get_num_threads()


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="fl-ris", initializer=heed_thread_limit)


if hasattr(os, "register_at_fork"):  # a forked child has the pools, but none of their threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def in_threads(
    work: Callable[[Item], Output], items: Sequence[Item], threads: int
) -> Iterator[Output]:
    """`map`, in order, on Python threads.

    They sleep while they wait. The thread pools of BLAS and OpenMP spin, which makes them many
    times slower on a busy machine, and their sums depend on the number of threads.
    """
    if threads == 1 or len(items) == 1:
        return map(work, items)
    return _pool(threads).map(work, items)


def share_out(
    work: Callable[[Item], None], items: Sequence[Item], threads: int, joins_in: bool = True
) -> None:
    """Do the work on so many threads, each taking the next item. None outlasts this call.

    Unless this thread `joins_in`, it only waits, so that Ctrl-C cannot strike within the work.
    """
    waiting, count = iter(items), min(threads, len(items))

    def work_on() -> None:
        try:
            for item in waiting:
                work(item)
        finally:
            deque(waiting, maxlen=0)  # after an error, nothing more is begun

    if count == 1:
        return work_on()
    helpers = [_pool(threads).submit(work_on) for _ in range(count - 1 if joins_in else count)]
    try:
        if joins_in:
            work_on()
        else:
            wait(helpers)
    finally:
        deque(waiting, maxlen=0)
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error


@contextmanager
def numeric_libraries_on_one_thread() -> Iterator[None]:
    """Leave the cores to `in_threads`, and restore the libraries' settings afterwards."""
    was_set = "KMP_DUPLICATE_LIB_OK" in os.environ
    from threadpoolctl import threadpool_limits

    if not was_set:  # that import sets it, and the caller's environment must stay as it was
        os.environ.pop("KMP_DUPLICATE_LIB_OK", None)
    with ExitStack() as restore:
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
            _pool.cache_clear()  # a thread keeps the number that it has first seen
        restore.enter_context(threadpool_limits(1, user_api="blas"))
        yield


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """By default glibc hands large blocks back to the system, and each round faults them in anew.

    That took up to half of a round. The numbers are those of mallopt(3).
    """
    global _is_reusing
    if _is_reusing or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    trim_threshold, top_pad, mmap_threshold, mmap_max = -1, -2, -3, -4
    for option, value in {trim_threshold: 2**31 - 1, top_pad: 2**26, mmap_max: 0}.items():
        libc.mallopt(option, value)
    _is_reusing = True
    try:
        yield
    finally:
        _is_reusing = False
        usual = {trim_threshold: 2**26, top_pad: 2**17, mmap_threshold: 2**25, mmap_max: 2**16}
        for option, value in usual.items():
            libc.mallopt(option, value)
        return_freed_memory()


@contextmanager
def collector_paused() -> Iterator[None]:
    """For large imports, whose objects it would only search again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def return_if_large(freed_bytes: int) -> None:
    """Beside a round that takes so much, faulting it in anew costs nothing that counts."""
    if freed_bytes > _LARGE_BYTES:
        return_freed_memory()


def return_freed_memory() -> None:
    """To the system. glibc keeps what lies between blocks that are still in use."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
