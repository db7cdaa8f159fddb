"""The scene of a run: who stands where, and a draw of everyone's channels."""

from dataclasses import dataclass

import numpy as np

from fl_ris.arrays import Complex, Index, Real, from_db
from fl_ris.errors import InputError
from fl_ris.radio import path_loss
from fl_ris.radio.channels import Channel
from fl_ris.radio.estimation import estimate
from fl_ris.radio.fading import Paths, correlated, with_line_of_sight
from fl_ris.radio.hardware import Surface
from fl_ris.radio.placement import Placement, Senders, reads_of_positions, without_interferers
from fl_ris.radio.receiver import Receiver
from fl_ris.randomness import Draws, FadingProcess
from fl_ris.settings import Setup, plugins
from fl_ris.settings.names import short_name


@dataclass(frozen=True)
class Fading:
    """One draw of the channels, for a batch of trials."""

    devices: Paths
    interferers: Paths
    known: Paths  # the devices' channels as they are estimated

    def of(self, senders: Index) -> "Fading":
        """With only some of the devices."""
        return Fading(self.devices.of(senders), self.interferers, self.known.of(senders))


class Scene:
    """Sender i reaches the server through h_i = β_i (h_pᴴ diag(steering) h_r,i + d_i)."""

    def __init__(self, channel_name: str, settings: Setup, placement: Placement) -> None:
        self.channel: Channel = plugins.build("channel", channel_name, Channel)
        self.channel_name, self.settings = short_name(channel_name), settings
        self.label = f"the channel {self.channel_name}"
        if self.channel.is_normalised:
            placement = without_interferers(placement, settings)
        self.placement, kind = placement, self.channel.kind
        self.elements = {"ris": settings.elements, "array": settings.antennas, "scalar": 1}[kind]
        self.surface = None
        if kind == "ris":
            self.surface = Surface(settings.phase_bits, settings.phase_noise_rad)
        self.receiver = Receiver(self.channel, settings)
        self.has_direct_path = kind == "ris" and settings.direct_loss_db is not None
        self.is_faded = not (self.channel.is_normalised and settings.gains == "equal")

        self.path_amplitudes = self._path_amplitudes(placement.devices)  # β_k
        powers_mw = placement.interferers.power_mw
        self.interferer_reach = self._path_amplitudes(placement.interferers) * np.sqrt(powers_mw)
        if settings.round_correlation and not self.channel.is_built_in:
            self._check_that_rounds_can_be_correlated()

    def reads(self) -> set[str]:
        """The settings on which `draw` depends, but for the error of the estimates."""
        settings, kind = self.settings, self.channel.kind
        names = self.channel.reads(settings)
        if self.channel.is_normalised:
            names.add("gains")
        if self.is_faded:
            names |= {"rician_factor", "round_correlation"}
        if self.elements > 1:
            names.add("element_correlation")
        if kind == "array":
            names.add("antennas")
        if kind == "ris":
            names |= {"elements", "direct_loss_db"}
        if kind == "ris" and settings.rician_factor:
            names |= reads_of_positions(settings, uses_angles=True)
        if self.has_direct_path:
            names |= path_loss.reads_of_straight(settings)
        return names

    def draw(self, draws: Draws) -> Fading:
        with plugins.blame(self.label, self.channel.scatter):
            server = self._server_hop(draws)
            devices = self._paths("device", self.placement.devices, server, draws)
            interferers = self._paths("interferer", self.placement.interferers, server, draws)
        return Fading(
            devices, interferers, estimate(devices, self.settings.estimation_error, draws)
        )

    def _path_amplitudes(self, senders: Senders) -> Real:
        with plugins.blame(self.label, self.channel.amplitudes):
            amplitudes = np.asarray(self.channel.amplitudes(senders, self.settings), np.float64)
            if amplitudes.shape != (len(senders),) or not (amplitudes > 0).all():
                raise ValueError(f"amplitudes must be {len(senders)} positive numbers")
        return amplitudes

    def _server_hop(self, draws: Draws) -> Complex:
        """h_p, [trials, elements]. The surface faces the server."""
        if not self.surface:
            return np.ones((draws.trials, self.elements), np.complex64)
        broadside = np.zeros(1)
        return self._hop("server", broadside, broadside, draws)[:, 0]

    def _paths(self, role: str, senders: Senders, server: Complex, draws: Draws) -> Paths:
        arrival_rad, direct = senders.angle_rad, None
        if self.channel.kind == "array":
            arrival_rad = np.angle(senders.position_m - self.settings.server_distance_m)
        if self.has_direct_path:
            extra_loss = from_db((self.settings.direct_loss_db or 0) / 2)
            straight = path_loss.straight(senders, self.settings) / extra_loss
            relative = straight / self._path_amplitudes(senders)
            direct = relative * draws.fading(f"{role} direct path", len(senders))
        return Paths(server, self._hop(role, arrival_rad, senders.carrier_phase_rad, draws), direct)

    def _hop(self, role: str, arrival_rad: Real, phase_rad: Real, draws: Draws) -> Complex:
        """Between some senders and the elements, [trials, senders, elements]."""
        shape = (draws.trials, len(arrival_rad), self.elements)
        if not self.is_faded:
            return np.ones(shape, np.complex64)
        scatter = self.channel.scatter(draws, f"{role} fading", *shape[1:])
        if np.shape(scatter) != shape:
            raise ValueError(
                f"scatter gave the shape {np.shape(scatter)}; "
                f"expected [trials, senders, elements] = {shape}"
            )
        scatter = correlated(scatter, self.settings.element_correlation)
        return with_line_of_sight(scatter, self.settings.rician_factor, arrival_rad, phase_rad)

    def _check_that_rounds_can_be_correlated(self) -> None:
        """At a correlation of 1, two rounds must have the same fading."""
        frozen = FadingProcess(seed=0, correlation=1)
        first, second = (self.draw(Draws(0, round, 1, frozen)).devices for round in (1, 2))
        if not np.array_equal(first.senders, second.senders):
            raise InputError(
                f"{self.label} draws its fading anew in each round, so round_correlation cannot "
                "act; in its scatter, take all randomness from draws.fading"
            )
