"""BEV-minMSE: full power, with the phases and λ that minimise a bound on the error."""

from typing import ClassVar

import numpy as np

from fl_ris.arrays import Complex, Real, ratio, unit_phase
from fl_ris.schemes.base import Csi, Design, Link, Scheme
from fl_ris.schemes.best_effort import full_power
from fl_ris.schemes.steering import combine, solve, turn, weighted_gram

_REWEIGHTINGS = 6
_POLISHES = 4
_SMOOTHING = 0.03  # of the mean |s|


class MinMse(Scheme):
    """Minimises G² Σ (ℓ_k - ω_k)² + (mean interference + noise) / λ².

    It is biased towards zero: in strong noise the estimate nearly vanishes and the NMSE is 1.
    """

    unbiased: ClassVar[bool] = False

    def memory_bytes(self, devices: int) -> int:
        return 48 * devices**2

    def design(self, link: Link, csi: Csi) -> Design:
        rho, reach = link.coherence[0], link.reach
        # A phase error adds a spread of (1-ρ²) N/2 to each device's gain.
        spread_mw = link.interference_mw + (1 - rho**2) * float(reach @ reach)
        outside = (spread_mw * link.elements + link.noise_mw * link.dimension) / 2
        unit = float(np.median(reach))
        cascade = csi.cascade * (rho * reach / unit)[:, None]
        floor = max(outside / unit**2, 1e-9)
        steering, inverse = minimise(cascade, link.weights, floor)
        return Design(full_power(link), ratio(unit / link.bound, inverse, np.inf), steering)


def minimise(cascade: Complex, target: Real, floor: float) -> tuple[Complex, Real]:
    """The z of unit modulus and μ ≥ 0 that minimise ‖μ Re(b z) - target‖² + μ² floor.

    With |z| ≤ 1 the problem is convex, and its dual is max 2xᵀtarget - ‖x‖² - ‖xᵀb‖₁²/floor.
    Alternating x with weights on |xᵀb| climbs it; Gauss-Newton steps then fit the phases.
    """
    trials, devices, _ = cascade.shape
    identity, targets = np.eye(devices), np.broadcast_to(target, (trials, devices))
    size = np.ones((trials, cascade.shape[2]))
    for _ in range(_REWEIGHTINGS):
        gram = weighted_gram(cascade, size.sum(axis=1, keepdims=True) / (floor * size))
        combined = combine(solve(identity + gram, targets), cascade)
        size = np.abs(combined)
        size += _SMOOTHING * size.mean(axis=1, keepdims=True)

    def fit(steering: Complex) -> tuple[Real, Real, Real]:
        gains = (cascade @ steering[..., None])[..., 0].real
        inverse = np.maximum(gains @ target, 0) / (np.vecdot(gains, gains) + floor)
        residual = target - inverse[:, None] * gains
        return inverse, residual, np.vecdot(residual, residual) + inverse**2 * floor

    steering = unit_phase(combined.conj())
    inverse, residual, cost = fit(steering)
    stiffness = size / ratio(size.sum(axis=1), floor * inverse, 1.0)[:, None]  # about |xᵀb|
    damping = np.ones(trials)
    for _ in range(_POLISHES):
        slope = -(cascade * steering[:, None]).imag
        freedom = slope / (damping[:, None] * stiffness + 1e-300)[:, None]
        dual = solve(identity + inverse[:, None, None] * freedom @ slope.mT, residual)
        candidate = turn(steering, (dual[:, None] @ freedom)[:, 0])
        better = fit(candidate)[2] < cost
        steering = np.where(better[:, None], candidate, steering)
        damping = np.where(better, damping, 4 * damping)
        inverse, residual, cost = fit(steering)
    return steering, inverse
