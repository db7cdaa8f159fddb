"""`aligned`: per-device norms, and phases that make every coefficient exact.

Equations (A1) to (A7) are in docs/beyond.md.
"""

from typing import Literal

import numpy as np
from pydantic import Field

from fl_ris.arrays import Complex, Real, ratio, unit_phase
from fl_ris.schemes.base import Csi, Design, Link
from fl_ris.schemes.statistical import StatisticalScheme
from fl_ris.schemes.steering import combine, solve, turn, weighted_gram
from fl_ris.theory.error import ErrorParts

_REWEIGHTINGS = 3
_MAX_NEWTON_STEPS = 30
_SMOOTHING = 0.05  # ε, which keeps a weight finite where s_n is near zero
_GAIN_WEIGHT = 1e3  # γ/N: so large that a step may change t at next to no cost
_TOLERANCE = 1e-12


class Aligned(StatisticalScheme):
    """Unbiased, with no channel knowledge at the devices.

    `statistical` is the family of I and II with the best amplitudes. `exact` steers the surface so
    that ℓ_k = ω_k in every round. `auto` takes the one with the lower predicted error; the choice
    never looks at the fading, which would bias the estimate. `own-norms` is Scheme II with
    each device's own norm in the place of G, to show what that alone gives.
    """

    mode: Literal["auto", "statistical", "exact", "own-norms"] = Field(
        "auto", description="How the phases are set."
    )

    def amplitudes(self, link: Link) -> Real:
        return best_arrivals(link, spread=0.0 if self.mode == "own-norms" else 1.0)

    def design(self, link: Link, csi: Csi) -> Design:
        if not self.is_exact(link):
            return super().design(link, csi)
        rho = link.coherence[0]
        arrivals = best_arrivals(link, spread=1 - rho**2)
        sending = np.flatnonzero(arrivals)
        phase_weights = link.weights[sending] / arrivals[sending]  # w_k
        root_s = float(np.linalg.norm(phase_weights))  # √S
        steering, gain = align(csi.of(sending).cascade, phase_weights / root_s)
        return Design(arrivals / link.amplitudes, rho * gain / root_s, steering)  # λ of (A4)

    def theory(self, link: Link, mean_norm: float) -> ErrorParts | None:
        return None if self.is_exact(link) else super().theory(link, mean_norm)

    def is_exact(self, link: Link) -> bool:
        sending = np.count_nonzero(link.norms)
        needed = 2 * sending + 8
        if self.mode == "exact" and link.elements < needed:
            raise ValueError(f"the exact mode needs 2K + 8 = {needed} elements or more")
        if self.mode != "auto" or link.elements < needed:
            return self.mode == "exact"
        kappa = 1 / (1 - 0.8 * (sending + 1) / link.elements)  # (A7), fitted to simulations
        return bool(kappa * _cost(link, 1 - link.coherence[0] ** 2) < _cost(link, 1.0))


def _outside_mw(link: Link) -> float:
    """A = Σ α_m² + σ² D / N."""
    return link.interference_mw + link.noise_mw * link.dimension / link.elements


def _cost(link: Link, spread: float) -> float:
    """(A1) at the best arrivals."""
    arrivals = best_arrivals(link, spread)
    phase_weights = ratio(link.weights, arrivals)
    s, b = float(phase_weights @ phase_weights), float(np.sum((arrivals * link.norms) ** 2))
    return s * (spread * b + _outside_mw(link))


def best_arrivals(link: Link, spread: float) -> Real:
    """The c_k within the budgets that minimise (A1), S (spread · B + A).

    `spread` is 1 under the phases (14). Under exact phases it is 1 - ρ², from their errors alone.
    """
    at_full_power = np.where(link.norms > 0, link.own_reach, 0.0)
    if spread == 0:
        return at_full_power
    alpha2, load = link.reach**2, link.weights * link.norms
    order = np.argsort(ratio(alpha2, load, np.inf))  # in which the devices reach their budgets
    numerators = _outside_mw(link) / spread + np.cumsum(alpha2[order])
    tau = np.sqrt(np.min(numerators / np.cumsum((load**2 / alpha2)[order])))  # (A3)
    return np.minimum(at_full_power, np.sqrt(ratio(tau * link.weights, link.norms)))  # (A2)


def align(cascade: Complex, q: Real) -> tuple[Complex, Real]:
    """Solves (A4): z of unit modulus with Re(b z) = t q, and t nearly as large as can be.

    `cascade` is b, [trials, devices, elements], and q has unit norm. It gives z and t.
    """
    trials, devices, elements = cascade.shape
    q_rows = np.broadcast_to(q, (trials, devices))

    # (A5): reweighted least squares on the dual x come within a few percent.
    s = combine(q_rows, cascade)
    for _ in range(_REWEIGHTINGS):
        x = solve(weighted_gram(cascade, 1 / np.hypot(np.abs(s), _SMOOTHING)), q_rows)
        s = combine(x / (x @ q)[:, None], cascade)
    z = unit_phase(s.conj())

    # (A6): Gauss-Newton steps on the phases close the gap.
    w = 1 / (np.abs(s) + _SMOOTHING)  # the diagonal of W: turning these elements costs least gain
    gamma_qq = _GAIN_WEIGHT * elements * np.outer(q, q)
    for step in range(_MAX_NEWTON_STEPS + 1):
        terms = cascade * z[:, None]
        gains = terms.real.sum(axis=2)  # Re(b z)
        t = gains @ q
        residual = t[:, None] * q - gains
        if step == _MAX_NEWTON_STEPS or np.all(np.abs(residual) <= _TOLERANCE * t[:, None]):
            break
        jacobian = -terms.imag  # J
        jacobian_w = jacobian * w[:, None]
        multipliers = solve(jacobian_w @ jacobian.mT + gamma_qq, residual)
        z = turn(z, (multipliers[:, None] @ jacobian_w)[:, 0])
    return z, t
