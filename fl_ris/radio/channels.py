"""Propagation models: the path loss and the scattering between a sender and the server."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal

import numpy as np

from fl_ris.arrays import Complex, Real
from fl_ris.radio import path_loss
from fl_ris.radio.placement import Senders, reads_of_positions
from fl_ris.randomness import Draws
from fl_ris.settings import Setup
from fl_ris.settings.plugins import Plugin

Kind = Literal["ris", "array", "scalar"]  # what the server steers: a surface, antennas, or nothing
_JOBS_OF_THE_SCENE = (
    "draw",
    "elements",
    "server_hop",
    "direct_path",
    "arrival_rad",
    "coherence",
    "realised",
    "noise_mw",
    "noise_gain",
    "slots",
    "has_interferers",
)


class Channel(Plugin):
    """A propagation model. Subclass a built-in one and override what differs."""

    kind: ClassVar[Kind]  # "ris", "array" or "scalar"
    is_normalised: ClassVar[bool] = False  # as in GBMA: no powers, no interferers, and noise σ_w
    is_orthogonal: ClassVar[bool] = False  # each device has a slot, with noise, of its own

    def model_post_init(self, context: Any) -> None:
        for name in filter(lambda name: hasattr(self, name), _JOBS_OF_THE_SCENE):
            raise ValueError(f"its {name} would never be used; override amplitudes or scatter")

    @abstractmethod
    def amplitudes(self, senders: Senders, settings: Setup) -> Real:
        """β, the large-scale amplitude of each sender's path, [senders]."""

    def scatter(self, draws: Draws, purpose: str, senders: int, elements: int) -> Complex:
        """The scattered part of one hop, of unit mean power, [trials, senders, elements].

        Only what comes from `draws.fading` can be correlated from round to round.
        """
        return draws.fading(purpose, senders, elements)


class RisChannel(Channel):
    """The RIS paper's channel (7): h = β h_pᴴ Θ h_r."""

    kind: ClassVar[Kind] = "ris"

    def reads(self, settings: Setup) -> set[str]:
        positions = reads_of_positions(settings, uses_angles=False)
        return positions | path_loss.READ_BY_BOTH | {"path_loss_exponent"}

    def amplitudes(self, senders: Senders, settings: Setup) -> Real:
        return path_loss.through_ris(senders, settings)


class DirectChannel(Channel):
    """No RIS: the straight path to a server with one antenna."""

    kind: ClassVar[Kind] = "scalar"

    def reads(self, settings: Setup) -> set[str]:
        return path_loss.reads_of_straight(settings)

    def amplitudes(self, senders: Senders, settings: Setup) -> Real:
        return path_loss.straight(senders, settings)


class ArrayChannel(DirectChannel):
    """The straight path to many antennas. The steering is the conjugate of the combiner."""

    kind: ClassVar[Kind] = "array"


class MacChannel(Channel):
    """The GBMA paper's channel: fading of unit power, and all devices in one slot."""

    kind: ClassVar[Kind] = "scalar"
    is_normalised: ClassVar[bool] = True

    def amplitudes(self, senders: Senders, settings: Setup) -> Real:
        return np.ones(len(senders))


class OrthogonalChannel(MacChannel):
    """Each device has a slot of its own, and the server adds the slots up."""

    is_orthogonal: ClassVar[bool] = True
