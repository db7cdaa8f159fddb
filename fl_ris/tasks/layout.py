"""A model's named arrays, sorted into what is trained and what must stay exact."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fl_ris.arrays import Real

if TYPE_CHECKING:
    from torch import nn

Arrays = Mapping[str, Any]  # NumPy arrays by name


@dataclass(frozen=True)
class ModelState:
    """A model's values. It is replaced, never changed in place."""

    weights: Real  # the trainable parameters as one vector, [D]
    buffers: Arrays  # all else, frozen parameters too, each in its own type

    def shapes(self) -> tuple[int, dict[str, tuple[int, ...]]]:
        return len(self.weights), {name: array.shape for name, array in self.buffers.items()}


@dataclass(frozen=True)
class Entry:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: str  # the array's own name, or the first name of a tied one


class Layout:
    """Only the weights go over the air. Buffers travel beside it, without error."""

    def __init__(
        self, arrays: Arrays, trainable: Collection[str], owners: Mapping[str, str]
    ) -> None:
        self.entries = {
            name: Entry(array.shape, array.dtype, owners.get(name, name))
            for name, array in arrays.items()
        }
        distinct = [name for name, entry in self.entries.items() if entry.owner == name]
        self.buffer_names = [name for name in distinct if name not in trainable]
        self.places: dict[str, slice] = {}  # of each trainable array among the weights
        self.dimension = 0
        for name in distinct:
            if name in trainable:
                start, self.dimension = self.dimension, self.dimension + as_reals(arrays[name]).size
                self.places[name] = slice(start, self.dimension)
        is_double = any(as_reals(arrays[name]).dtype == np.float64 for name in self.places)
        self.dtype = np.dtype(np.float64 if is_double else np.float32)

    @classmethod
    def of_model(cls, model: "nn.Module", names: Mapping[str, str] | None = None) -> "Layout":
        """`names` picks some keys of the state_dict, and gives each the name that it goes by."""
        tensors = model.state_dict(keep_vars=True)
        if names is not None:
            tensors = {name: tensors[key] for name, key in names.items()}
        first_names: dict[int, str] = {}
        owners = {name: first_names.setdefault(id(t), name) for name, t in tensors.items()}
        trained = {id(parameter) for parameter in model.parameters() if parameter.requires_grad}
        trainable = {name for name, tensor in tensors.items() if id(tensor) in trained}
        return cls({name: t.numpy(force=True) for name, t in tensors.items()}, trainable, owners)

    def state_of(self, arrays: Arrays) -> ModelState:
        """Raises ValueError, with the array's name, unless names and shapes are the model's."""
        if arrays.keys() != self.entries.keys():
            raise ValueError(f"expected the arrays {list(self.entries)}, got {list(arrays)}")
        for name, entry in self.entries.items():
            if arrays[name].shape != entry.shape:
                raise ValueError(f"{name} has the shape {arrays[name].shape}, not {entry.shape}")
        weights = np.empty(self.dimension, self.dtype)
        for name, place in self.places.items():
            np.copyto(weights[place], as_reals(arrays[name]))
        return ModelState(weights, {name: arrays[name] for name in self.buffer_names})

    def arrays_of(self, state: ModelState) -> dict[str, Any]:
        """The reverse of `state_of`."""
        distinct = dict(state.buffers)
        for name, place in self.places.items():
            entry, values = self.entries[name], state.weights[place]
            if entry.dtype.kind == "c":
                values = values[0::2] + 1j * values[1::2]
            distinct[name] = values.reshape(entry.shape).astype(entry.dtype, copy=False)
        return {name: distinct[entry.owner] for name, entry in self.entries.items()}

    @property
    def layers(self) -> tuple[int, ...]:
        """The lengths of the trainable arrays, which sum to D."""
        return tuple(p.stop - p.start for p in self.places.values() if p.stop > p.start)


def as_reals(array: Any) -> Real:
    """The entries in a row. A complex one counts as two: its real and its imaginary part."""
    flat = array.ravel()
    return flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def changed(before: Arrays, after: Arrays) -> dict[str, Any]:
    """Those of `after` that differ in any bit."""
    return {name: new for name, new in after.items() if new.tobytes() != before[name].tobytes()}
