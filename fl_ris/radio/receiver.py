"""The noise at the server."""

from dataclasses import dataclass

import numpy as np

from fl_ris.arrays import Complex, Real, from_db
from fl_ris.radio.channels import Channel
from fl_ris.settings import Setup


@dataclass(frozen=True)
class Receiver:
    channel: Channel
    settings: Setup

    def reads(self) -> set[str]:
        return {"noise_std"} if self.channel.is_normalised else {"noise_dbm_per_hz", "bandwidth_hz"}

    @property
    def noise_mw(self) -> float:
        """σ², the noise power in one complex symbol. Half of it reaches the real part."""
        if self.channel.is_normalised:
            return 2 * self.settings.noise_std**2
        return float(from_db(self.settings.noise_dbm_per_hz) * self.settings.bandwidth_hz)

    def slots(self, devices: int) -> int:
        """Each slot of a round takes one channel use for each symbol, and adds its own noise."""
        return devices if self.channel.is_orthogonal else 1

    def noise_std(self, steering: Complex, devices: int) -> Real:
        """Of Re(z) in each symbol, [trials]. A combiner scales it; a passive surface does not."""
        is_surface = self.channel.kind == "ris"
        gain = np.ones(len(steering)) if is_surface else np.vecdot(steering, steering).real
        return np.sqrt(self.noise_mw * gain * self.slots(devices) / 2)
