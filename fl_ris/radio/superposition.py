"""The sum over the air: (6) and (8) of the RIS paper."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fl_ris.arrays import Complex, Real


@dataclass(frozen=True)
class Gains:
    """The factor on each sender's signal where it meets the server, for a batch of trials."""

    devices: Complex  # h_k √p_k, [trials, devices]
    interferers: Complex  # h_m √P_m, [trials, interferers]
    noise_std: Real  # of Re(z) in each symbol, [trials]
    denoiser: Real  # λ, [trials]

    @property
    def device_coefficients(self) -> Real:
        """ℓ_k = Re(h_k √p_k) / λ of (9), [trials, devices]."""
        return self.devices.real / self.denoiser[:, None]

    @property
    def interferer_coefficients(self) -> Real:
        """ℓ_m = Re(h_m √P_m) / λ of (10), [trials, interferers]."""
        return self.interferers.real / self.denoiser[:, None]

    @property
    def scaled_noise_std(self) -> Real:
        """Of Re(z)/λ, [trials]."""
        return self.noise_std / self.denoiser


class Received(NamedTuple):
    """Re(y)/λ, as the three terms whose sum it is. Each is [trials, symbols]."""

    from_devices: Real
    from_interferers: Real
    noise: Real

    @property
    def total(self) -> Real:
        return self.from_devices + self.from_interferers + self.noise


def superpose(gains: Gains, symbols: Real, signals: Real, unit_noise: Real) -> Received:
    """The server receives y = Σ h_k √p_k x_k + Σ h_m √P_m s_m + z, and keeps Re(y)/λ.

    All signals are real, so that is Σ ℓ_k x_k + Σ ℓ_m s_m + Re(z)/λ. `symbols` are the x_k,
    [devices, symbols]. `signals` are the s_m, or one row that all interferers send. `unit_noise`
    is standard normal, [trials, symbols].
    """
    dtype, of_interferers = symbols.dtype, gains.interferer_coefficients
    if len(signals) == 1:
        of_interferers = of_interferers.sum(axis=1, keepdims=True)
    return Received(
        from_devices=gains.device_coefficients.astype(dtype) @ symbols,
        from_interferers=np.dot(of_interferers.astype(dtype), signals),
        noise=gains.scaled_noise_std.astype(dtype)[:, None] * unit_noise,
    )
