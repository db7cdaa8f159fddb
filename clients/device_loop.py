"""The reference way to compute updates: each device on its own, for any model."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import numpy as np
from torch import Tensor

from fl_ris.arrays import Real
from fl_ris.messages.protocol import Reply
from fl_ris.settings import Settings
from fl_ris.system.machine import share_out
from fl_ris.tasks.examples import Examples
from fl_ris.tasks.generators import kept_generators
from fl_ris.tasks.layout import Arrays, ModelState, changed
from fl_ris.tasks.learner import Learner

from .batches import Batches
from .local_steps import take_local_steps
from .turns import Turn


class DeviceLoop:
    def __init__(self, settings: Settings, train: Examples, threads: int) -> None:
        self._settings, self._train, self._threads = settings, train, threads
        self._learners: list[Learner] = []  # one for each thread

    def fill(
        self, reply: Reply, state: ModelState, batches: Batches, lr: float, is_seeded: bool
    ) -> None:
        """Unless it `is_seeded`, the result is right only if nothing draws random numbers."""
        threads = min(self._threads, len(batches))
        self._learners += [Learner(self._settings) for _ in range(threads - len(self._learners))]
        idle, lock, changes = list(self._learners), threading.Lock(), dict[int, Arrays]()

        def run(row: int) -> None:
            learner = idle.pop()
            work = partial(self._train_device, learner, reply, row, state, batches, lr)
            if is_seeded:
                turn = Turn(lock)
                with turn.taken(self._settings.seed, batches.round, int(batches.devices[row])):
                    changes[row] = work(turn.lend_during_backward if threads > 1 else None)
            else:
                changes[row] = work(None)
            idle.append(learner)

        with kept_generators() if is_seeded else nullcontext():
            share_out(run, range(len(batches)), threads, joins_in=not is_seeded)
        _put_buffers(reply, state, changes)

    def _train_device(
        self,
        learner: Learner,
        reply: Reply,
        row: int,
        start: ModelState,
        batches: Batches,
        lr: float,
        before_backward: Callable[[Tensor], None] | None,
    ) -> Arrays:
        """Write one device's update and loss into the reply. Gives the buffers that it changed."""
        buffers = start.buffers

        def gradient_at(step: int, weights: Real, out: Real) -> Real | None:
            nonlocal buffers
            batch = self._train.take(batches.rows[row, step, : batches.counts[row]])
            state = ModelState(weights, buffers)
            loss, out[:], after = learner.gradient(state, batch, before_backward)
            if step == 0:
                reply.losses[row] = loss
            buffers = after.buffers
            return None if np.array_equal(after.weights, weights) else weights - after.weights

        decay = learner.task.weight_decay
        take_local_steps(gradient_at, start.weights, reply.vectors[row], lr, decay, self._settings)
        return changed(start.buffers, buffers)


def _put_buffers(reply: Reply, state: ModelState, changes: dict[int, Arrays]) -> None:
    for name, before in state.buffers.items():
        if any(name in change for change in changes.values()):
            reply.buffers[name] = np.stack([changes[k].get(name, before) for k in sorted(changes)])
