"""Lets devices on several threads draw from the global generators, as if each were alone."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from fl_ris.tasks.generators import Generators, reseed


class Turn:
    """One device's use of the generators. While it has the lock, they are in its own state.

    A backward pass is most of a step, and torch's own draws nothing, so the others go on meanwhile.
    """

    def __init__(self, lock: threading.Lock) -> None:
        self._lock = lock
        self._left: Generators | None = None  # their state, while others have them

    @contextmanager
    def taken(self, seed: int, round: int, device: int) -> Iterator[None]:
        self._lock.acquire()
        try:
            reseed(seed, "dropout", round, device)
            yield
        finally:
            self._take_back()
            self._lock.release()

    def lend_during_backward(self, loss: Tensor) -> None:
        """A hook or a checkpoint may draw, so the first call of any Python function ends the loan.

        On a GPU the backward pass runs on a thread of torch's, where that could not be seen.
        """
        if loss.is_cpu and sys.getprofile() is None:
            loss.register_hook(self._lend)

    def _lend(self, _: Tensor) -> None:
        self._left = Generators.now()
        self._lock.release()
        sys.setprofile(self._watch)

    def _watch(self, frame: Any, event: str, argument: Any) -> None:
        if event == "call":
            self._take_back()

    def _take_back(self) -> None:
        if self._left is not None:
            sys.setprofile(None)
            self._lock.acquire()
            left, self._left = self._left, None
            left.restore()
