"""The random numbers of a shared pass: the very ones that the loop would draw for each device."""

import threading
from dataclasses import replace

import numpy as np
import torch

from fl_ris.randomness import torch_seed
from fl_ris.tasks.examples import Examples
from fl_ris.tasks.generators import kept_generators, reseed

from .batches import Batches

_global_generators = threading.Lock()


def fresh_generators(batches: Batches, seed: int) -> list[torch.Generator]:
    seeds = (torch_seed(seed, "dropout", batches.round, k) for k in batches.devices.tolist())
    return [torch.Generator().manual_seed(own) for own in seeds]


def drawn_ahead(
    train: Examples, batches: Batches, seed: int
) -> tuple[Examples, Batches, list[torch.Generator]]:
    """All the round's random examples, the batches as rows of those, and each device's generator
    as that leaves it."""
    drawn, generators, rows, first = [], [], np.zeros_like(batches.rows), 0
    with _global_generators, kept_generators():
        for row, device in enumerate(batches.devices.tolist()):
            reseed(seed, "dropout", batches.round, device)
            for step, chosen in enumerate(batches.rows[row, :, : batches.counts[row]]):
                drawn.append(train.take(chosen))
                rows[row, step] = first + np.arange(rows.shape[2]).clip(max=len(chosen) - 1)
                first += len(chosen)
            generators.append(torch.default_generator.clone_state())
    inputs = torch.cat([batch.inputs for batch in drawn])
    targets = torch.cat([batch.targets for batch in drawn])
    return Examples(inputs, targets), replace(batches, rows=rows), generators
