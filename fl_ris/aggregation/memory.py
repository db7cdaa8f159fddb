"""What the parts remember from round to round, and the columns that they add to the records."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import numpy as np

from fl_ris.arrays import Index, Metrics, State, read_only

RoundState = Mapping[str, State]  # each part's state, by the part's role

_NOTHING: State = MappingProxyType({})


@dataclass
class Ledger:
    """Gathers what the parts return in one round. The state before the round stays as it was."""

    state: dict[str, State]
    metrics: dict[str, float] = field(default_factory=dict)

    def state_of(self, role: str) -> State:
        return MappingProxyType(self.state[role]) if role in self.state else _NOTHING

    def rows_of(self, role: str, devices: Index) -> State:
        """Some devices' share of a state that has a row for every device."""
        state = self.state_of(role).items()
        if all(len(rows) == len(devices) for _, rows in state):
            return self.state_of(role)
        return MappingProxyType({name: read_only(rows[devices]) for name, rows in state})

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

    def record(self, metrics: Metrics) -> None:
        for name, value in metrics.items():
            is_number = np.ndim(value) == 0 and np.asarray(value).dtype.kind in "biuf"
            if not isinstance(name, str) or not is_number or math.isinf(value):
                raise ValueError(f"its metric {name!r} must have a name, and be one finite number")
            if name in self.metrics:
                raise ValueError(f"its metric {name!r} is another part's too; rename it")
            self.metrics[name] = float(value)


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
