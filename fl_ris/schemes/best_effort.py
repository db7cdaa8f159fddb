"""The RIS paper's best-effort voting (BEV) baselines: every device sends at full power."""

import math
from typing import ClassVar

import numpy as np

from fl_ris.arrays import Real, unit_phase
from fl_ris.randomness import complex_normal
from fl_ris.schemes.base import Csi, Design, Link, Scheme
from fl_ris.settings import Setup


def full_power(link: Link) -> Real:
    """√p_k = √P_k / G."""
    return np.sqrt(link.power_mw) / link.bound


def _unsteered_gain(elements: int) -> float:
    """E|h_pᴴ Θ h_r| where Θ knows nothing of h_r: (√π/2) Γ(N+½)/Γ(N)."""
    return math.sqrt(math.pi) / 2 * math.exp(math.lgamma(elements + 0.5) - math.lgamma(elements))


class RandomPhases(Scheme):
    """Random phases at the RIS; each device cancels the phase of its own channel."""

    unbiased: ClassVar[bool] = False  # near devices count for more

    def reads(self, settings: Setup) -> set[str]:
        return {"device_phase_error_rad"}

    def design(self, link: Link, csi: Csi) -> Design:
        transmit = _weighted_full_power(link)
        denoiser = float(link.amplitudes @ transmit) * _unsteered_gain(link.elements)
        steering = unit_phase(complex_normal(csi.rng, csi.server.shape))
        return Design(transmit, denoiser, steering, cancel_phase=True)


class RoundRobin(Scheme):
    """As `RandomPhases`, but the RIS aligns to one device in each round."""

    unbiased: ClassVar[bool] = False

    def reads(self, settings: Setup) -> set[str]:
        return {"estimation_error", "device_phase_error_rad"}

    def design(self, link: Link, csi: Csi) -> Design:
        transmit = _weighted_full_power(link)
        arrivals = link.amplitudes * transmit  # c_k
        favoured = csi.rounds % len(arrivals)
        unsteered = _unsteered_gain(link.elements)
        steered = link.coherence[0] * math.pi * link.elements / 4  # E|h| of the favoured device
        denoiser = arrivals.sum() * unsteered + arrivals[favoured] * max(steered - unsteered, 0)
        steering = unit_phase(csi.server * csi.senders[np.arange(len(favoured)), favoured].conj())
        return Design(transmit, denoiser, steering, cancel_phase=True)


class RandomOrthogonalization(Scheme):
    """No RIS: a server with many antennas combines with Σ_k ω_k h_k / c_k."""

    channel: ClassVar[str] = "array"

    def design(self, link: Link, csi: Csi) -> Design:
        transmit = full_power(link)
        weights = link.weights / (link.amplitudes * transmit)
        combiner = (weights / weights.max()).astype(csi.senders.dtype) @ csi.senders
        return Design(transmit, link.elements / float(weights.max()), combiner.conj())


def _weighted_full_power(link: Link) -> Real:
    """Where nothing else can weight the devices, those with less weight turn their power down."""
    return full_power(link) * link.weights / float(link.weights.max())
