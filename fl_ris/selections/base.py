"""What a selection is given, and what it gives back."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from fl_ris.arrays import Index, Metrics, Real, State
from fl_ris.radio.fading import Paths
from fl_ris.randomness import Draws
from fl_ris.settings import Setup
from fl_ris.settings.plugins import PureFunctions


@dataclass(frozen=True)
class KnownChannels:
    """All the devices' channels in this round, as the server knows them."""

    path_amplitudes: Real  # β_k, [devices]
    power_mw: Real  # P_k, [devices]
    paths: Paths  # the fading, with a leading axis of one trial


@dataclass(frozen=True)
class Candidates:
    """What the server knows before any device has computed. Its arrays are read-only."""

    round: int  # from 1
    devices: int  # K
    count: int  # how many the setting participation asks for
    channels: KnownChannels | None  # None for a selection that does not see them
    state: State  # as the selection last returned it
    settings: Setup  # the run's, without those of the engine
    draws: Draws  # the source of `rng`

    @cached_property
    def rng(self) -> np.random.Generator:
        """This round's random stream."""
        return self.draws.stream("sample")

    @property
    def strength_mw(self) -> Real:
        """The power at which each device would arrive in this round, [devices].

        That is P_k β_k² (Σ_n |h_p,n h_r,k,n|² + |d_k|²): the mean over random phases of a surface,
        or the sum over the antennas.
        """
        if self.channels is None:
            raise ValueError("it needs the channels, so sees_channels must be true")
        known, paths = self.channels, self.channels.paths
        fading = np.abs(paths.senders[0]) ** 2 @ np.abs(paths.server[0]) ** 2
        if paths.direct is not None:
            fading = fading + np.abs(paths.direct[0]) ** 2
        return known.power_mw * known.path_amplitudes**2 * fading


@dataclass(frozen=True)
class Selected:
    """What `select` gives, if it has more to say than the devices."""

    devices: Index  # their numbers, in any order
    state: State = field(default_factory=dict)  # arrays to find in `candidates.state` later
    metrics: Metrics = field(default_factory=dict)  # columns for metrics.csv


class Selection(PureFunctions):
    """Chooses the devices that compute and send in a round."""

    sees_channels: ClassVar[bool] = True  # closed forms average over all fading, so then none holds

    @abstractmethod
    def select(self, candidates: Candidates) -> Selected | Index:
        """At least one device. It need not be `candidates.count` of them."""
