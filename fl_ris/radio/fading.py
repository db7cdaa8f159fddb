"""Small-scale fading of unit mean power, batched over a leading axis of trials."""

import math
from dataclasses import dataclass

import numpy as np

from fl_ris.arrays import Complex, Index, Real, make_read_only


@dataclass(frozen=True)
class Paths:
    """The channels of a group of senders. An element is one of the RIS's, or an antenna."""

    server: Complex  # h_p, [trials, elements]; ones where there is no second hop
    senders: Complex  # h_r, [trials, senders, elements]
    direct: Complex | None  # past the RIS, in units of β, [trials, senders]

    def __post_init__(self) -> None:
        make_read_only(self, "server", "senders", "direct")

    @property
    def cascade(self) -> Complex:
        """b = conj(h_p) h_r in complex128, [trials, senders, elements]."""
        return self.server.conj().astype(np.complex128)[:, None] * self.senders

    def gains(self, steering: Complex) -> Complex:
        """h_pᴴ diag(steering) h_r, plus any direct path, [trials, senders]."""
        weighted = self.server.conj() * steering
        reflected: Complex = (self.senders @ weighted[..., None])[..., 0]
        return reflected if self.direct is None else reflected + self.direct

    def of(self, chosen: Index) -> "Paths":
        """The paths of some senders, given in increasing order."""
        if len(chosen) == self.senders.shape[1]:
            return self
        direct = None if self.direct is None else self.direct[:, chosen]
        return Paths(self.server, self.senders[:, chosen], direct)


def correlated(scatter: Complex, correlation: float) -> Complex:
    """Elements i and j get the correlation r^|i-j| (the exponential model)."""
    if not correlation:
        return scatter
    from scipy.signal import lfilter

    innovations = math.sqrt(1 - correlation**2) * scatter
    innovations[..., 0] = scatter[..., 0]
    return np.asarray(lfilter([1.0], [1.0, -correlation], innovations), dtype=scatter.dtype)


def with_line_of_sight(
    scatter: Complex, factor: float, angle_rad: Real, phase_rad: Real
) -> Complex:
    """Rician fading at a uniform linear array with half-wavelength spacing.

    Angles are from broadside, one for each sender; `scatter` is [trials, senders, elements].
    """
    if not factor:
        return scatter
    along = np.pi * np.outer(np.sin(angle_rad), np.arange(scatter.shape[-1]))
    sight = np.exp(1j * (along + phase_rad[:, None])).astype(scatter.dtype)
    return math.sqrt(factor / (1 + factor)) * sight + math.sqrt(1 / (1 + factor)) * scatter
