"""What a scheme is given, and what it gives back."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from fl_ris.arrays import Complex, Index, Real, ratio
from fl_ris.channels.fading import Paths
from fl_ris.plugins import Plugin
from fl_ris.settings import Settings
from fl_ris.theory.error import ErrorParts


@dataclass(frozen=True)
class Link:
    """The link budget of the devices that transmit in a round. Arrays are [devices], in float64."""

    amplitudes: Real  # β_k
    power_mw: Real  # P_k, the budget for the whole vector
    norms: Real  # ‖g_k‖; some may be zero, but not all
    bound: float  # G, at least the largest norm
    weights: Real  # ω_k, the target of each coefficient; they sum to one
    interference_mw: float  # Σ β_m² P_m
    noise_mw: float  # σ² in one complex symbol
    elements: int  # N
    dimension: int  # D
    coherence: tuple[float, float]  # E cos e and E cos 2e of the surface's phase error e
    settings: Settings

    @property
    def reach(self) -> Real:
        """α_k = β_k √P_k, the amplitude at which a device arrives at full power."""
        return self.amplitudes * np.sqrt(self.power_mw)

    @property
    def own_reach(self) -> Real:
        """α_k / ‖g_k‖, the largest c_k = β_k √p_k in the budget; infinite for a zero update."""
        return ratio(self.reach, self.norms, at_zero=np.inf)


@dataclass(frozen=True)
class Csi(Paths):
    """The devices' channels as the server knows them, for a batch of trials."""

    rounds: Index  # the round that each trial stands for, [trials]
    rng: np.random.Generator


@dataclass(frozen=True)
class Design:
    """A scheme's choice. The leading axis of trials may be left out of any field."""

    transmit: Real | Complex  # what each device multiplies its update by, [trials, devices]
    denoiser: Real | float  # λ, [trials]; infinity discards the round
    steering: Complex | None = None  # exp(jθ), or the conjugate combiner, [trials, elements]
    cancel_phase: bool = False  # each device also cancels the phase of its own whole channel
    mean_square: Real | None = None  # E|transmit|² over the fading; an average budget needs it


class Scheme(Plugin):
    """An over-the-air scheme. It never sees an update or an interferer's channel."""

    channel: ClassVar[str] = "ris"  # its default channel; any other of the same kind will do
    budget: ClassVar[Literal["peak", "average", "none"]] = "peak"
    unbiased: ClassVar[bool] = True  # in the papers' models; `check_scheme` tests the claim
    tolerates: ClassVar[frozenset[str]] = frozenset()  # impairments that `theory` accounts for

    @abstractmethod
    def design(self, link: Link, csi: Csi) -> Design: ...

    def theory(self, link: Link, mean_norm: float) -> ErrorParts | None:
        """The mean squared error in closed form, if there is one. `mean_norm` is ‖g‖."""
        return None

    def memory_bytes(self, devices: int) -> int:
        """What `design` needs for one trial beyond the channels, such as for K × K matrices."""
        return 0

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "design" in vars(cls) and "theory" not in vars(cls):
            cls.theory = Scheme.theory  # type: ignore[method-assign]  # the parent's is not ours
