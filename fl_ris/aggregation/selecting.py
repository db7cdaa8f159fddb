"""Asks a selection for the devices of a round."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fl_ris.aggregation.memory import Ledger
from fl_ris.arrays import Index, read_only
from fl_ris.radio.scene import Fading, Scene
from fl_ris.randomness import Draws
from fl_ris.selections.base import Candidates, KnownChannels, Selected, Selection
from fl_ris.selections.built_in import Uniform
from fl_ris.settings import Setup, plugins
from fl_ris.settings.names import short_name


class Selector:
    def __init__(self, settings: Setup) -> None:
        self._settings, self._label = settings, f"the selection {short_name(settings.selection)}"
        selection: Selection = plugins.build("selection", settings.selection, Selection)
        self.takes_all = selection.is_built_in and settings.selected_devices == settings.devices
        self.selection = Uniform() if self.takes_all else selection

    def reads(self) -> set[str]:
        if self.takes_all:
            return {"participation"}
        return {"participation", "selection"} | self.selection.reads(self._settings)

    def select(
        self, draws: Draws, scene: Scene | None, fading: Fading | None, ledger: Ledger
    ) -> Index:
        """The devices' numbers, in increasing order."""
        settings, channels = self._settings, None
        if self.selection.sees_channels and scene and fading:
            channels = KnownChannels(
                read_only(scene.path_amplitudes),
                read_only(scene.placement.devices.power_mw),
                fading.known,
            )
        candidates = Candidates(
            round=draws.shown_round,
            devices=settings.devices,
            count=settings.selected_devices,
            channels=channels,
            state=ledger.state_of("selection"),
            settings=settings,
            draws=draws,
        )
        with plugins.blame(self._label, self.selection.select):
            selected = self.selection.select(candidates)
            selected = selected if isinstance(selected, Selected) else Selected(selected)
            ledger.keep("selection", selected.state)
            ledger.record(selected.metrics)
            return selected.devices if self.takes_all else _checked(selected.devices, settings)


def _checked(devices: Any, settings: Setup) -> Index:
    if isinstance(devices, tuple) and any(isinstance(item, Mapping) for item in devices):
        raise ValueError("select gave a tuple; return fl_ris.Selected(devices, state=...)")
    numbers = np.asarray(list(devices) if isinstance(devices, set) else devices)
    if not numbers.size:
        raise ValueError("it selected nobody; if no device is good enough, take the best one")
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
        raise ValueError(
            f"select gave {numbers.dtype} of the shape {numbers.shape}; expected a list of the "
            "devices' numbers, such as np.flatnonzero(mask)"
        )
    distinct = np.unique(numbers).astype(np.int64)
    if len(distinct) < len(numbers) or distinct[0] < 0 or distinct[-1] >= settings.devices:
        raise ValueError(f"select must give distinct numbers from 0 to {settings.devices - 1}")
    return distinct
