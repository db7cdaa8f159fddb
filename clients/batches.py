"""Which examples each device uses in a round."""

from dataclasses import dataclass

import numpy as np

from fl_ris.arrays import Index
from fl_ris.randomness import uniform_rows
from fl_ris.settings import Settings
from fl_ris.tasks.examples import Shards


@dataclass(frozen=True)
class Batches:
    round: int
    devices: Index
    rows: Index  # [devices, local steps, width]; entries past a device's count are padding
    counts: Index  # [devices]

    def __len__(self) -> int:
        return len(self.devices)

    def __getitem__(self, part: slice) -> "Batches":
        return Batches(self.round, self.devices[part], self.rows[part], self.counts[part])


def draw_batches(
    shards: Shards, first_device: int, devices: Index, round: int, settings: Settings
) -> Batches:
    """Uniform draws with replacement. A device that holds no more than a batch uses all it holds.

    A device's draws are its own row of the round's table, whichever node hosts it.
    """
    shard = devices - first_device
    sizes, starts = shards.sizes[shard, None, None], shards.starts[shard, None, None]
    counts = np.minimum(sizes, settings.batch_size)
    steps, width = settings.local_steps, int(counts.max())
    is_sampled = sizes > settings.batch_size
    picks = np.zeros((len(devices), steps, width), np.int64)
    if is_sampled.any():
        span = range(int(devices[0]), int(devices[-1]) + 1)
        table = uniform_rows(settings.seed, "batches", round, span, steps * width)
        picks[:] = table[devices - span.start].reshape(picks.shape) * sizes
    if not is_sampled.all():
        picks = np.where(is_sampled, picks, np.minimum(np.arange(width), sizes - 1))
    return Batches(round, devices, shards.rows[starts + picks], counts[:, 0, 0])
