"""Examples in memory, and their division into shards."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from fl_ris.arrays import Index

_TARGET_KEYS = {"label", "labels", "target", "targets", "y"}
_JOIN_THEM = "join several with torch.cat, and split them again in the model or the loss"


@dataclass(frozen=True, eq=False)
class Examples:
    inputs: torch.Tensor  # [examples, ...]
    targets: torch.Tensor  # [examples, ...]
    random_source: Any = None  # a Dataset that gives other values each time, such as augmented ones
    augmented: Callable[[torch.Tensor], torch.Tensor] | None = None  # redraws a batch of inputs

    @classmethod
    def of(cls, inputs: Any, targets: Any) -> "Examples":
        """From arrays. Real numbers become float32, and whole targets int64."""
        if isinstance(inputs, list | tuple) and len(inputs) == len(targets):  # a row in each item
            inputs, targets = (np.stack(list(map(np.asarray, rows))) for rows in (inputs, targets))
        inputs, targets = _tensor(inputs), _tensor(targets)
        if len(inputs) != len(targets) or not len(inputs):
            raise ValueError(f"the data has {len(inputs)} inputs and {len(targets)} targets")
        is_whole = not (targets.is_floating_point() or targets.is_complex())
        return cls(inputs.contiguous(), targets.long() if is_whole else targets)

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def has_labels(self) -> bool:
        return self.targets.ndim == 1 and self.targets.dtype == torch.int64

    @property
    def is_random(self) -> bool:
        return self.random_source is not None or self.augmented is not None

    def take(self, rows: Index) -> "Examples":
        """A copy of some rows. Those of a random source are drawn anew."""
        if self.random_source is not None:
            drawn = read_rows(self.random_source, rows.ravel().tolist())
            targets = drawn.targets.reshape(-1, *self.targets.shape[1:]).to(self.targets)
            return Examples(drawn.inputs.to(self.inputs.device), targets)
        index = torch.as_tensor(rows.ravel(), device=self.inputs.device)
        inputs, targets = self.inputs.index_select(0, index), self.targets.index_select(0, index)
        return Examples(self.augmented(inputs) if self.augmented else inputs, targets)

    def to(self, accelerator: str) -> "Examples":
        return replace(
            self, inputs=self.inputs.to(accelerator), targets=self.targets.to(accelerator)
        )


def _tensor(values: Any) -> torch.Tensor:
    if isinstance(values, list | tuple | Mapping) and not _is_plain(values):
        raise ValueError(f"the inputs and the targets must each be one array; {_JOIN_THEM}")
    is_pandas = hasattr(values, "to_numpy")
    tensor = torch.as_tensor(values.to_numpy(copy=True) if is_pandas else values).detach()
    return tensor.float() if tensor.is_floating_point() else tensor


def _is_plain(values: Any) -> bool:
    """Whether it is a list that stands for one array, and no bundle of several."""
    if isinstance(values, Mapping):
        return False
    if isinstance(values, tuple):
        return all(np.ndim(value) == 0 for value in values)
    return not any(isinstance(value, torch.Tensor) and value.numel() > 1 for value in values)


def read_rows(dataset: Any, rows: Iterable[int]) -> Examples:
    """Rows of a Dataset, each a pair (input, target) or a dict of the two."""
    pairs = [_as_pair(dataset[row]) for row in rows]
    if not pairs:
        raise ValueError("the data has no examples")
    return Examples.of(*torch.utils.data.default_collate(pairs))


def _as_pair(row: Any) -> tuple[Any, Any]:
    if isinstance(row, Mapping):
        if len(row) != 2 or len(row.keys() & _TARGET_KEYS) != 1:
            raise ValueError(
                f"a row has the keys {list(row)}, which do not tell the input from the target; "
                "give each row as a pair (input, target)"
            )
        row = [row[key] for key in sorted(row, key=lambda key: key in _TARGET_KEYS)]
    if not isinstance(row, list | tuple) or len(row) != 2:
        raise ValueError(f"each row must be a pair (input, target); {_JOIN_THEM}")
    return _one_array(row[0], "input"), _one_array(row[1], "target")


def _one_array(value: Any, role: str) -> Any:
    if isinstance(value, list | tuple | Mapping):
        return _tensor(value)
    if isinstance(value, str):
        raise ValueError(f"a row's {role} is the text {value[:40]!r}; encode it as numbers")
    return value


@dataclass(frozen=True)
class Shards:
    """Device k holds the examples rows[starts[k] : starts[k] + sizes[k]]."""

    rows: Index
    starts: Index
    sizes: Index

    @classmethod
    def of(cls, parts: Sequence[Index]) -> "Shards":
        return cls.consecutive(np.concatenate(parts), np.array([len(part) for part in parts]))

    @classmethod
    def consecutive(cls, rows: Index, sizes: Index) -> "Shards":
        return cls(rows, np.cumsum(sizes) - sizes, sizes)

    @classmethod
    def one_each(cls, devices: int) -> "Shards":
        return cls.consecutive(np.arange(devices), np.ones(devices, np.int64))

    def __getitem__(self, device: int) -> Index:
        return self.rows[self.starts[device] :][: self.sizes[device]]


@dataclass(frozen=True)
class Federation:
    """A task's data as one run sees it."""

    train: Examples
    test: Examples
    shards: Shards
    notes: tuple[str, ...] = ()  # what a user should know about the division
