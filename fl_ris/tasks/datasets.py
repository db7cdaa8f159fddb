"""Reads the training or test set that a task gives."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from fl_ris.tasks.examples import Examples, read_rows
from fl_ris.tasks.generators import Generators, seeded

_ROWS_READ_AGAIN = 500


def read_examples(source: Any) -> Examples:
    """From a pair (inputs, targets) of arrays, or a torch `Dataset`, which is read into memory.

    A `Dataset` that draws random numbers is kept too, to be read anew for each batch.
    """
    if isinstance(source, Examples):
        return source
    if isinstance(source, tuple):
        return Examples.of(*source)
    if isinstance(source, IterableDataset) or not hasattr(source, "__getitem__"):
        raise ValueError(
            f"data gave a {type(source).__name__}; expected a pair (inputs, targets), or a Dataset "
            "whose rows can be indexed"
        )
    before = Generators.now()
    examples = read_rows(source, range(len(source)))
    is_random = before.have_moved()

    rows = np.arange(0, len(examples), max(len(examples) // _ROWS_READ_AGAIN, 1))
    first, _, again = (_read_seeded(source, rows, seed) for seed in (0, 1, 0))
    if not _are_equal(first, again):
        raise ValueError(
            "its Dataset gives other values at each reading, whatever the seed, so no run would "
            "repeat; draw from the global generator of torch, NumPy or random, and change a copy "
            "of the stored row"
        )
    return replace(examples, random_source=source) if is_random else examples


def _read_seeded(dataset: Any, rows: Any, seed: int) -> Examples:
    with seeded(seed, "reading again"):
        return read_rows(dataset, rows.tolist())


def _are_equal(first: Examples, second: Examples) -> bool:
    pairs = (first.inputs, second.inputs), (first.targets, second.targets)
    return all(torch.allclose(*pair, rtol=0, atol=0, equal_nan=True) for pair in pairs)


def with_class_labels(examples: Examples) -> Examples:
    """For the default loss: whole numbers in one column, of any type, become class labels."""
    targets = examples.targets
    is_one_column = targets.shape[1:] in ((), (1,))
    is_valid = not targets.is_complex() and bool((targets >= 0).all())
    if is_valid and is_one_column:
        is_valid = bool((targets == targets.long()).all())
    elif is_valid and targets.is_floating_point():
        is_valid = bool((targets.sum(dim=1) - 1).abs().max() < 1e-2)
    if not is_valid:
        raise ValueError(
            "the default loss is for the class labels 0, 1, 2, ... or for probabilities, and these "
            "targets are neither; give the task a method loss(outputs, targets)"
        )
    return replace(examples, targets=targets.flatten().long()) if is_one_column else examples
