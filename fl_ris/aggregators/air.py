"""Aggregation over the air: a scheme, a channel and an attack joined."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fl_ris import plugins
from fl_ris.aggregators.base import Aggregator, Estimate
from fl_ris.aggregators.layers import share_power
from fl_ris.aggregators.superposition import Superposition, check_budget, checked, superpose
from fl_ris.arrays import Complex, Real, ratio
from fl_ris.attacks import unit_signals
from fl_ris.channels.base import Channel, Fading
from fl_ris.channels.placement import Placement, Senders
from fl_ris.errors import InputError
from fl_ris.machine import require_memory
from fl_ris.randomness import CorrelatedDraws, Draws, complex_normal
from fl_ris.schemes.base import Csi, Link, Scheme
from fl_ris.settings import Impairments, Settings
from fl_ris.theory.error import ErrorParts
from fl_ris.updates import Updates


@dataclass(frozen=True)
class Broadcast:
    """All that is fixed before the fading is drawn."""

    updates: Updates  # as they go on the air, but for clipping
    clipping: Real  # the factor on each update, at most 1
    signals: Real  # the interferers', [interferers or 1, D]
    link: Link
    layer_scales: Real | None  # by which the server multiplies each layer of what it receives

    def signal_weights(self, coefficients: Real) -> Real:
        """The ℓ_m on the rows of `signals`: summed, if all interferers send the same."""
        shared = len(self.signals) == 1
        return coefficients.sum(axis=-1, keepdims=True) if shared else coefficients


class AirAggregator(Aggregator):
    """Training calls it once a round. Monte Carlo calls `broadcast` once, then `receive`."""

    def __init__(self, scheme: Scheme, settings: Settings, placement: Placement) -> None:
        name = settings.channel or scheme.channel
        self.scheme, self.enforces_budget = scheme, True
        self.channel: Channel = plugins.build("channel", name, Channel)
        self._scheme_label = f"the scheme {plugins.short_name(settings.scheme)}"
        self._channel_label = f"the channel {plugins.short_name(name)}"
        own_channel = plugins.find("channel", plugins.checked_name("channel", scheme.channel))
        if self.channel.kind != own_channel.kind:
            raise InputError(
                f"{self._scheme_label} needs a channel of the kind {own_channel.kind}; "
                f"{self._channel_label} is of the kind {self.channel.kind}"
            )
        if not self.channel.has_interferers:
            placement = replace(placement, interferers=Senders(*np.empty((5, 0))))
        super().__init__(settings, placement)
        senders, elements = (
            settings.devices + len(placement.interferers),
            self.channel.elements(settings),
        )
        require_memory(
            64 * senders * elements
            + scheme.memory_bytes(math.ceil(settings.participation * settings.devices)),
            f"{self._scheme_label} with devices = {settings.devices:,}, interferers = "
            f"{len(placement.interferers):,} and {elements:,} elements",
        )
        self.amplitudes = self._amplitudes(placement.devices)
        interferers = placement.interferers
        self._interferer_reach = self._amplitudes(interferers) * np.sqrt(interferers.power_mw)
        fields = Impairments.model_fields
        departs = {n: getattr(settings, n) != field.default for n, field in fields.items()}
        departs["channel"] = (
            type(self.channel) is not own_channel or name not in plugins.BUILT_IN["channel"]
        )
        departs["attack"] = self.attack.cancels_phase and len(interferers) > 0
        self.scene_departures = [name for name in departs if departs[name]]  # from the papers'
        self._latest_fading: dict[str, tuple[int, Complex]] = {}

    def _amplitudes(self, senders: Senders) -> Real:
        with plugins.blame(self._channel_label):
            amplitudes = np.asarray(self.channel.amplitudes(senders, self.settings), np.float64)
            if amplitudes.shape != (len(senders),) or not (amplitudes > 0).all():
                raise ValueError(f"amplitudes must be {len(senders)} positive numbers")
        return amplitudes

    def scenario(self) -> str:
        settings, interferers = self.settings, self.placement.interferers
        if not self.channel.has_interferers:
            return f"{self._channel_label[4:]}: fading of unit power, no path loss, no interferers"
        elements = self.channel.elements(settings)
        receiver = {"ris": f"a RIS of {elements} elements", "array": f"no RIS, {elements} antennas"}
        attack = (
            f" ({plugins.short_name(settings.attack)}, {_dbm(interferers)})" if interferers else ""
        )
        return (
            f"{receiver.get(self.channel.kind, 'no RIS, one antenna')}, devices at "
            f"{_dbm(self.placement.devices)}, {len(interferers)} interferers{attack}"
        )

    def broadcast(self, updates: Updates, round: int) -> Broadcast:
        settings, channel = self.settings, self.channel
        amplitudes = self.amplitudes[updates.devices]
        power_mw = self.placement.devices.power_mw[updates.devices]
        layer_scales = None
        if settings.power_sharing == "layers":
            updates, layer_scales = share_power(updates, amplitudes * np.sqrt(power_mw))
        bound = settings.gradient_bound or float(updates.norms.max())
        norms = np.minimum(updates.norms, bound)
        link = Link(
            amplitudes=amplitudes,
            power_mw=power_mw,
            norms=norms,
            bound=bound,
            weights=updates.weights,
            interference_mw=float(self._interferer_reach @ self._interferer_reach),
            noise_mw=channel.noise_mw(settings),
            elements=channel.elements(settings),
            dimension=updates.vectors.shape[1],
            coherence=(channel.coherence(settings), channel.coherence(settings, order=2)),
            settings=settings,
        )
        signals = unit_signals(self.attack, updates, len(self._interferer_reach), round, settings)
        return Broadcast(updates, ratio(norms, updates.norms, 1.0), signals, link, layer_scales)

    def receive(self, broadcast: Broadcast, draws: Draws) -> Superposition:
        link, present = broadcast.link, broadcast.updates.devices
        if not link.norms.any() and self.scheme.budget != "none":  # G = 0, so ĝ = 0
            silent = np.zeros((draws.trials, len(present)))
            unheard = np.zeros((draws.trials, len(self._interferer_reach)))
            return Superposition(silent, unheard, np.zeros(draws.trials), silent)
        with plugins.blame(self._channel_label):
            drawn = self.channel.draw(self.placement, self.settings, draws)
        fading = Fading(drawn.devices.of(present), drawn.interferers, drawn.known.of(present))
        rounds = draws.round + np.arange(draws.trials)
        csi = Csi(**vars(fading.known), rounds=rounds, rng=draws.stream("scheme"))
        with plugins.blame(self._scheme_label):
            design = self.scheme.design(link, csi)
            design = checked(design, link, draws.trials, self.channel.kind != "scalar")
            if self.enforces_budget:
                check_budget(design, link, self.scheme.budget)
            received = superpose(
                self.channel,
                fading,
                design,
                link,
                self._interferer_reach,
                self.attack.cancels_phase,
                draws,
            )
        return replace(received, devices=received.devices * broadcast.clipping)

    def __call__(self, updates: Updates, round: int) -> Estimate:
        settings, (devices, dimension) = self.settings, updates.vectors.shape
        draws = Draws(settings.seed, round)
        if settings.round_correlation:
            draws = CorrelatedDraws(
                settings.seed, round, 1, settings.round_correlation, self._latest_fading
            )
        broadcast = self.broadcast(updates, round)
        received = self.receive(broadcast, draws)

        dtype = updates.vectors.dtype
        noise = complex_normal(draws.stream("noise"), ((dimension + 1) // 2,)).view(np.float32)
        vector = received.devices[0].astype(dtype) @ broadcast.updates.vectors
        vector += (
            broadcast.signal_weights(received.interferers[0]).astype(dtype) @ broadcast.signals
        )
        vector += noise[:dimension] * dtype.type(received.noise_std[0] * np.sqrt(2))
        if broadcast.layer_scales is not None:
            vector *= broadcast.layer_scales.astype(dtype).repeat(updates.layers)
        theory = self.theory(broadcast)
        return Estimate(
            vector,
            channel_uses=dimension * self.channel.slots(devices),
            energy_mj=float(received.power_mw.sum()) / settings.bandwidth_hz,
            clipped_share=np.count_nonzero(broadcast.clipping < 1) / devices,
            theory_mse=theory.total if theory else np.nan,
        )

    def departures(self, broadcast: Broadcast) -> list[str]:
        """The settings under which the scheme's closed form does not hold."""
        others = {
            "gradient_bound": (broadcast.clipping < 1).any(),
            "power_sharing": broadcast.layer_scales is not None,
        }
        found = self.scene_departures + [name for name, departs in others.items() if departs]
        return [name for name in found if name not in self.scheme.tolerates]

    def theory(self, broadcast: Broadcast) -> ErrorParts | None:
        """The scheme's closed-form error, where it has one that applies."""
        if self.departures(broadcast) or not broadcast.link.norms.any():
            return None
        sending = broadcast.signals.any(axis=1)
        heard_mw = float(np.sum(self._interferer_reach**2 * sending))
        link = replace(broadcast.link, interference_mw=heard_mw)
        with plugins.blame(self._scheme_label):
            return self.scheme.theory(link, broadcast.updates.mean_norm)


def _dbm(senders: Senders) -> str:
    low, high = 10 * np.log10([senders.power_mw.min(), senders.power_mw.max()])
    return f"{low:.3g} dBm" if low == high else f"{low:.3g} to {high:.3g} dBm"
