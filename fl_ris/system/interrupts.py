"""Ctrl-C and SIGTERM: both raise KeyboardInterrupt, except while results are being saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


@contextmanager
def _handled_by(handler: Any) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, signal.SIG_DFL if previous is None else previous)


def interruptible() -> AbstractContextManager[None]:
    return _handled_by(signal.default_int_handler)


def uninterrupted() -> AbstractContextManager[None]:
    return _handled_by(lambda *_: None)
