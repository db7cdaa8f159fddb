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
    if not _are_equal(_read_seeded(source, rows), _read_seeded(source, rows)):
        raise ValueError(
            "its Dataset gives other values at each reading, whatever the seed, so no run would "
            "repeat; draw from the global generator of torch, NumPy or random"
        )
    return replace(examples, random_source=source) if is_random else examples


def _read_seeded(dataset: Any, rows: Any) -> Examples:
    with seeded(0, "reading again"):
        return read_rows(dataset, rows.tolist())


def _are_equal(first: Examples, second: Examples) -> bool:
    pairs = (first.inputs, second.inputs), (first.targets, second.targets)
    return all(torch.allclose(*pair, rtol=0, atol=0, equal_nan=True) for pair in pairs)


def with_class_labels(examples: Examples) -> Examples:
    """For the default loss: whole numbers in one column, of any type, become class labels."""
    targets = examples.targets
    if targets.shape[1:] not in ((), (1,)):  # probabilities, or a label for each position
        return examples
    if targets.is_complex() or not ((targets >= 0) & (targets == targets.long())).all():
        raise ValueError(
            "the default loss is for the class labels 0, 1, 2, ..., which these targets are not; "
            "give the task a method loss(outputs, targets)"
        )
    return replace(examples, targets=targets.flatten().long())
