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
    sizes = shards.sizes[devices - first_device, None, None]
    counts = np.minimum(sizes, settings.batch_size)
    shape = (len(devices), settings.local_steps, int(counts.max()))
    picks = np.broadcast_to(np.minimum(np.arange(shape[2]), sizes - 1), shape)
    if (sampled := sizes > settings.batch_size).any():
        span = range(int(devices[0]), int(devices[-1]) + 1)
        table = uniform_rows(settings.seed, "batches", round, span, shape[1] * shape[2])
        drawn = table[devices - span.start].reshape(shape) * sizes
        picks = np.where(sampled, drawn.astype(np.int64), picks)
    starts = shards.starts[devices - first_device, None, None]
    return Batches(round, devices, shards.rows[starts + picks], counts[:, 0, 0])
