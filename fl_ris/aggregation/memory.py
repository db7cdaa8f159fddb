"""What the parts remember from round to round, and the columns that they add to the records."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import numpy as np

from fl_ris.arrays import Index, Metrics, State, read_only

RoundState = Mapping[str, State]  # each part's state, by the part's role

_NOTHING: State = MappingProxyType({})


class DeviceState(Mapping[str, Any]):
    """Named arrays with a row for each sender. Rows that were never written are zero."""

    def __init__(self, rows: State, is_written: State) -> None:
        self._rows, self._is_written = rows, is_written

    def __getitem__(self, name: str) -> Any:
        return self._rows[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def get(self, name: str, default: Any = None) -> Any:
        """The default also stands for the row of a device that first sends later than others."""
        if name not in self._rows:
            return default
        rows, is_written = self._rows[name], self._is_written[name]
        if default is None or is_written.all():
            return rows
        return read_only(np.where(is_written.reshape(-1, *[1] * (rows.ndim - 1)), rows, default))


@dataclass
class Ledger:
    """Gathers what the parts return in one round. The state before the round stays as it was."""

    state: dict[str, State]
    metrics: dict[str, float] = field(default_factory=dict)

    def state_of(self, role: str) -> State:
        return MappingProxyType(self.state[role]) if role in self.state else _NOTHING

    def rows_of(self, role: str, devices: Index) -> State:
        """Some devices' share of a state that has a row for every device."""
        if role not in self.state:
            return _NOTHING

        def share(state: State) -> State:
            return {
                name: rows if len(rows) == len(devices) else read_only(rows[devices])
                for name, rows in state.items()
            }

        return DeviceState(share(self.state[role]), share(self.state[_written(role)]))

    def keep(self, role: str, state: State) -> None:
        """Arrays that it does not name stay as they were."""
        if arrays := _saveable(state):
            self.state[role] = {**self.state_of(role), **arrays}

    def keep_rows(self, role: str, state: State, senders: Index, devices: int) -> None:
        """The senders' rows replace theirs. Those of a device that has never sent are zero."""
        for name, rows in _saveable(state).items():
            before = self.state_of(role).get(name)
            shape = (len(senders), *(rows if before is None else before).shape[1:])
            if rows.shape != shape:
                raise ValueError(
                    f"its state {name!r} has the shape {rows.shape}; expected {shape}, with a row "
                    "for each device that sends"
                )
            if len(senders) < devices:
                if before is None:
                    before = np.zeros((devices, *shape[1:]), rows.dtype)
                all_rows = before.astype(np.result_type(before, rows))
                all_rows[senders] = rows
                rows = read_only(all_rows)
            self.state[role] = {**self.state_of(role), name: rows}
            is_written = np.array(self.state_of(_written(role)).get(name, np.zeros(devices, bool)))
            is_written[senders] = True
            self.state[_written(role)] = {**self.state_of(_written(role)), name: is_written}

    def record(self, metrics: Metrics) -> None:
        for name, value in metrics.items():
            is_number = np.ndim(value) == 0 and np.asarray(value).dtype.kind in "biuf"
            if not isinstance(name, str) or not is_number or math.isinf(value):
                raise ValueError(f"its metric {name!r} must have a name, and be one finite number")
            if name in self.metrics:
                raise ValueError(f"its metric {name!r} is another part's too; rename it")
            self.metrics[name] = float(value)


def _written(role: str) -> str:
    """The role under which it is kept which devices have a row of each array."""
    return f"{role}, written"


def _saveable(state: State) -> dict[str, Any]:
    """Copies, so that the part cannot change them later."""
    if not isinstance(state, Mapping):
        raise ValueError(f"its state is a {type(state).__name__}; expected a dict of arrays")
    arrays = {}
    for name, value in state.items():
        array = np.asarray(value).copy()
        if not isinstance(name, str) or array.dtype.kind not in "biufc":
            raise ValueError(
                f"its state {name!r} cannot be saved: it is a {type(value).__name__}, and a "
                "checkpoint takes only named arrays of numbers"
            )
        if np.isnan(array).any():
            raise ValueError(f"its state {name!r} holds NaN")
        arrays[name] = read_only(array)
    return arrays
