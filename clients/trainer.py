"""Computes the updates of any devices of a run, by the fastest path that is certainly right."""

import threading
from contextlib import suppress
from pathlib import Path

import numpy as np

from fl_ris.arrays import Index
from fl_ris.messages.protocol import Reply
from fl_ris.randomness import stream
from fl_ris.settings import Settings, plugins
from fl_ris.system.machine import default_threads
from fl_ris.tasks.array_files import read_data
from fl_ris.tasks.base import examples_for
from fl_ris.tasks.generators import Generators, seeded
from fl_ris.tasks.layout import ModelState
from fl_ris.tasks.learner import Learner, training_flags
from fl_ris.tasks.rehearsal import rehearse
from fl_ris.tasks.splits import iid

from .batches import Batches, draw_batches
from .device_loop import DeviceLoop
from .one_pass import OnePass


class Trainer:
    def __init__(self, settings: Settings, own: tuple[Path, range] | None = None) -> None:
        """With `own`, a file's examples are dealt to a range of devices in place of the task's."""
        learner = Learner(settings)
        self.layout = learner.layout
        self._settings, self._label = settings, learner.label
        self._weight_decay = learner.task.weight_decay
        self._threads = settings.threads or default_threads()
        self._busy = threading.Lock()  # a call that timed out may still be running
        with plugins.blame(self._label), training_flags(settings.accelerator):
            if own:
                arrays, self._first = read_data(own[0]), own[1].start
                train = learner.task.for_training(
                    examples_for(learner.task, (arrays["x"], arrays["y"]))
                )
                if len(train) < len(own[1]):
                    raise ValueError(f"{own[0]} has {len(train)} rows for {len(own[1])} devices")
                self._shards = iid(len(train), len(own[1]), stream(settings.seed, "split"))
            else:
                federation, self._first = learner.task.deal(settings), 0
                train, self._shards = federation.train, federation.shards
            train = train.to(settings.accelerator)
            if own:  # the server has rehearsed on the task's data
                rehearse(settings, train, self._shards, self._first)
            self._loop = DeviceLoop(settings, train, self._threads)
        self.one_pass: OnePass | None = None
        with (
            suppress(Exception),
            training_flags(settings.accelerator),
        ):  # it runs the user's code, which may raise anything
            self.one_pass = OnePass(settings, train, self._threads)
        # Whether the loop must run, seeded for each device. None until a trial has told.
        self.draws: bool | None = None
        if self.one_pass and not self.one_pass.may_draw:
            self.draws = False
        elif train.is_random:
            self.draws = True

    def examples(self, devices: range) -> Index:
        return self._shards.sizes[devices.start - self._first : devices.stop - self._first]

    def updates(self, state: ModelState, devices: Index, round: int, lr: float) -> Reply:
        batches = draw_batches(self._shards, self._first, devices, round, self._settings)
        reply = self._blank_reply(devices)
        # An overflow is for the server to report, as a divergence.
        with (
            self._busy,
            plugins.blame(self._label),
            training_flags(self._settings.accelerator),
            np.errstate(all="ignore"),
        ):
            if self.draws is None:
                self.draws = self._depends_on_the_seed(state, batches[:1], lr)
            if not self.draws:
                self.draws = self._fill_unseeded(reply, state, batches, lr)
            if self.draws:
                reply.buffers.clear()
                self._loop.fill(reply, state, batches, lr, is_seeded=True)
            if self._weight_decay:
                reply.vectors[:] += self._weight_decay * state.weights
                reply.losses[:] += self._weight_decay * (state.weights @ state.weights) / 2
        return reply

    def _blank_reply(self, devices: Index) -> Reply:
        vectors = np.empty((len(devices), self.layout.dimension), np.float32)
        return Reply(devices, vectors, np.empty(len(devices), np.float32), buffers={})

    def _depends_on_the_seed(self, state: ModelState, batches: Batches, lr: float) -> bool:
        """This also finds draws that leave no trace, as those within `fork_rng`."""
        replies = [self._blank_reply(batches.devices) for _ in range(2)]
        for seed, reply in enumerate(replies):
            with seeded(seed, "trial"):
                if self._fill_unseeded(reply, state, batches, lr):
                    return True
        return replies[0].vectors.tobytes() != replies[1].vectors.tobytes()

    def _fill_unseeded(self, reply: Reply, state: ModelState, batches: Batches, lr: float) -> bool:
        """The fast ways. Gives whether the task has drawn from the global generators, in which case
        the result is void."""
        if self.one_pass:
            before = Generators.now() if self.one_pass.may_draw else None
            try:
                self.one_pass.fill(reply, state, batches, lr)
                return before is not None and _has_drawn_since(before)
            except Exception:  # if the task is at fault, the loop will say so
                self.one_pass = None
                reply.buffers.clear()
        before = Generators.now()
        self._loop.fill(reply, state, batches, lr, is_seeded=False)
        return _has_drawn_since(before)


def _has_drawn_since(before: Generators) -> bool:
    """If so, the draws are undone."""
    if has_drawn := before.have_moved():
        before.restore()
    return has_drawn
